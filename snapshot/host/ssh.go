package host

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// maxSessions stays below sshd's default limit of ten a connection.
	maxSessions = 8
	// maxSocketPath is what macOS allows, less the suffix that ssh adds.
	maxSocketPath = 104 - 18
	closeTimeout  = 5 * time.Second
)

// fixedFlags override the parts of a user's config that suit only a person at
// a terminal, and bound the wait for a host that has gone silent.
var fixedFlags = []string{
	"-T", "-a", "-x",
	"-o", "BatchMode=yes",
	"-o", "RemoteCommand=none",
	"-o", "ClearAllForwardings=yes",
	"-o", "ConnectTimeout=30",
	"-o", "ServerAliveInterval=15",
	"-o", "ServerAliveCountMax=8",
}

// remote is a host behind SSH.
type remote struct {
	name, destination string
	flags, shell      []string
	// socket is that of the shared connection, or empty for none.
	socket string

	connecting, sessions semaphore
}

func newRemote(name string, s *settings, socket string) *remote {
	at := s.addresses[name]
	flags := slices.Concat(s.sshFlags, fixedFlags)
	if user := cmp.Or(at.user, s.user); user != "" {
		flags = append(flags, "-l", user)
	}
	if at.port != "" {
		flags = append(flags, "-p", at.port)
	}
	if socket != "" {
		flags = append(flags, "-S", socket)
	}
	return &remote{
		name: name, destination: cmp.Or(at.host, name), flags: flags, shell: s.shell(), socket: socket,
		connecting: make(semaphore, 1), sessions: make(semaphore, maxSessions),
	}
}

// newSocket returns the path for one more shared connection. Sharing only
// saves time, so where it cannot be had the path is empty.
func (p *Connections) newSocket() string {
	if !canShareConnections {
		return ""
	}
	if p.sockets == "" {
		dir, err := os.MkdirTemp("", "kubepve")
		if err != nil {
			return ""
		}
		p.sockets = dir
	}
	socket := filepath.Join(p.sockets, strconv.Itoa(len(p.remotes)))
	if len(socket) > maxSocketPath || strings.ContainsAny(socket, "%$") {
		return ""
	}
	return socket
}

func (r *remote) ssh(ctx context.Context, flags []string, command ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ssh", slices.Concat(flags, r.flags, []string{"--", r.destination}, command)...)
}

func (r *remote) Run(ctx context.Context, script string) ([]byte, error) {
	if err := r.openSession(ctx); err != nil {
		return nil, err
	}
	defer r.sessions.release()
	return feed(ctx, r.session(ctx), script).result(ctx, r.name)
}

func (r *remote) openSession(ctx context.Context) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	if err := r.sessions.acquire(ctx); err != nil {
		return fmt.Errorf("waiting for a session on %s: %w", r.name, err)
	}
	return nil
}

// If the shared connection has just ended, ssh makes one of its own.
func (r *remote) session(ctx context.Context) *exec.Cmd {
	return r.ssh(ctx, []string{"-o", "ControlMaster=no"}, r.shell...)
}

// connect opens the shared connection unless it is open. That connection ends
// by itself when idle, so a killed client leaves nothing behind for long.
func (r *remote) connect(ctx context.Context) error {
	if r.socket == "" {
		return nil
	}
	if err := r.connecting.acquire(ctx); err != nil {
		return fmt.Errorf("connecting to %s: %w", r.name, err)
	}
	defer r.connecting.release()
	if _, err := os.Stat(r.socket); err == nil {
		return nil
	}

	// A pipe would stay open for as long as a jump host's ssh runs.
	log, err := os.Create(r.socket + ".log")
	if err != nil {
		return unreachable(r.name, "", err)
	}
	defer log.Close()
	cmd := r.ssh(ctx, []string{"-o", "ControlMaster=yes", "-o", "ControlPersist=60"}, "true")
	cmd.Stderr = log
	detach(cmd)
	if err := cmd.Run(); err != nil {
		complaint, _ := os.ReadFile(log.Name()) // Without it, err says enough.
		_, err = outcome{stderr: oneLine(string(complaint)), err: err}.result(ctx, r.name)
		return err
	}
	return nil
}

func (r *remote) close() {
	if _, err := os.Stat(r.socket); err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = r.ssh(ctx, []string{"-O", "stop"}).Run() // Failing that, it ends when idle.
}

type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s semaphore) release() { <-s }
