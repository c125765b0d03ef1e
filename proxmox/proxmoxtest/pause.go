package proxmoxtest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

func (g *guest) qmpStatus() string {
	switch {
	case g.run == nil:
		return "stopped"
	case g.run.paused:
		return "paused"
	}
	return "running"
}

func (s *Simulator) suspendVM(c *call) (any, error) { return s.forkPause(c, "qmpause", true) }
func (s *Simulator) resumeVM(c *call) (any, error)  { return s.forkPause(c, "qmresume", false) }

// forkPause keeps no count of who paused a VM. Of all locks, only a backup's
// lets it be paused and resumed.
func (s *Simulator) forkPause(c *call, kind string, paused bool) (any, error) {
	if g, err := s.vm(c); err != nil || g.run == nil {
		return nil, fmt.Errorf("VM %d not running", c.vmid)
	}
	return s.forkOnVM(c, kind, func(_ *task, g *guest) error {
		switch err := g.checkLock(); {
		case g.run == nil:
			return fmt.Errorf("VM %d not running", c.vmid)
		case !paused && !g.run.paused:
			return nil
		case err != nil && g.config["lock"] != "backup" && !c.isSet("skiplock"):
			return err
		}
		return s.setPaused(g, paused)
	})
}

func (s *Simulator) setPaused(g *guest, paused bool) error {
	if g.run.paused == paused {
		return nil
	}
	g.run.paused = paused
	if s.config.Paused == nil {
		return nil
	}
	machine := s.machine(g)
	return s.unlocked(func() error { return s.config.Paused(machine, paused) })
}

// Run plays a command that root gives on a host, and returns its output. It
// knows "qm config", "status", "suspend" and "resume", and mkdir, rmdir and
// "touch -d @0" on a lock in /etc/pve/priv/lock.
func (s *Simulator) Run(hostName string, args ...string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.host(hostName)
	switch {
	case h == nil || len(args) < 2:
	case args[0] == "qm" && len(args) > 2:
		c := &call{sim: s, host: h, token: "root@pam", vmid: atoi(args[2], 0), params: map[string]string{}}
		if slices.Contains(args, "--skiplock") {
			c.params["skiplock"] = "1"
		}
		return s.qm(c, args[1])
	case strings.HasPrefix(args[len(args)-1], "/etc/pve/priv/lock/"):
		return "", s.onLock(h, args[0], args[len(args)-1])
	}
	return "", fmt.Errorf("%q on %s is not simulated", args, hostName)
}

func (s *Simulator) qm(c *call, command string) (string, error) {
	g, err := s.vm(c)
	if err != nil {
		return "", err
	}
	var id any
	switch command {
	case "status":
		return "status: " + g.qmpStatus() + "\n", nil
	case "config":
		var lines strings.Builder
		for _, key := range sortedKeys(g.config) {
			fmt.Fprintf(&lines, "%s: %s\n", key, strings.ReplaceAll(g.config[key], "\n", "%0A"))
		}
		return lines.String(), nil
	case "suspend":
		id, err = s.suspendVM(c)
	case "resume":
		id, err = s.resumeVM(c)
	default:
		err = fmt.Errorf("qm %s is not simulated", command)
	}
	if err != nil {
		return "", err
	}
	t := s.tasksBy[fmt.Sprint(id)]
	if s.await(time.Hour, func() bool { return t.status != "" }); t.status != "OK" {
		return "", errors.New(t.status)
	}
	return "", nil
}

// lockLife is how long a lock lasts before a request to unlock it is granted.
const lockLife = 2 * time.Minute

func (s *Simulator) onLock(h *host, program, path string) error {
	taken, held := s.locks[path]
	switch {
	case h.offline || !s.quorate():
		return fmt.Errorf("%s: %s: Permission denied", program, path)
	case program == "mkdir" && held:
		return fmt.Errorf("mkdir: cannot create directory '%s': File exists", path)
	case program == "mkdir":
		s.locks[path] = time.Now()
	case program == "rmdir" || time.Since(taken) > lockLife:
		delete(s.locks, path)
	default:
		return fmt.Errorf("touch: setting times of '%s': Permission denied", path)
	}
	return nil
}
