package proxmoxtest

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

func (g *guest) managed() bool { return g.ha != nil && g.ha["state"] != "ignored" }

func (s *Simulator) listHAResources(*call) (any, error) {
	rows := []object{}
	for _, g := range s.sortedGuests() {
		if g.ha != nil {
			rows = append(rows, with(with(rowOf(g.ha), "type", "vm"), "digest", g.digest()))
		}
	}
	return rows, nil
}

func (s *Simulator) createHAResource(c *call) (any, error) {
	sid := "vm:" + strings.TrimPrefix(c.params["sid"], "vm:")
	switch g := s.guests[atoi(sid[len("vm:"):], 0)]; {
	case g == nil:
		return nil, fmt.Errorf("resource '%s' does not exist in cluster", sid)
	case g.ha != nil:
		return nil, fmt.Errorf("create resource failed: resource ID '%s' already defined", sid)
	default:
		g.ha, c.params["sid"] = c.params, sid
		s.background(func() { s.followHA(g) })
		return nil, nil
	}
}

// askHA's task ends once the request is filed. The manager acts afterwards.
func (s *Simulator) askHA(c *call, g *guest, kind, state string, graceSeconds int) (any, error) {
	return s.fork(c, kind, strconv.Itoa(g.vmid), func(*task) error {
		g.ha["state"] = state
		s.background(func() {
			if life := g.run; state == "stopped" && life != nil && life.process != nil && graceSeconds > 0 {
				_ = s.unlocked(func() error { life.process.Shutdown(); return nil })
				s.await(time.Duration(graceSeconds)*time.Second, func() bool { return g.run != life })
			}
			s.followHA(g)
		})
		return nil
	})
}

// followHA brings a guest to the state that the HA manager was asked for.
func (s *Simulator) followHA(g *guest) {
	if !g.managed() || s.ctx.Err() != nil {
		return
	}
	_ = s.edit(g.vmid, func(g *guest) error { // The manager only logs a failure.
		if g.ha["state"] == "stopped" {
			s.halt(g)
			return nil
		}
		return s.boot(g)
	})
}
