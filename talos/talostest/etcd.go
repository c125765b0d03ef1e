package talostest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// etcd's own errors, which Talos passes on.
var (
	errNoLeader  = errors.New("etcdserver: no leader")
	errUnhealthy = errors.New("etcdserver: unhealthy cluster")
	errNoEtcd    = errors.New("error building etcd client: context deadline exceeded")
)

// etcdCluster is all that descends from one bootstrap.
type etcdCluster struct {
	number int
	// ca tells which control planes can join.
	ca      []byte
	members []*member
	// snapshot is what the cluster is recovered from, if it is.
	snapshot []byte
	// started means that the Bootstrapped hook has succeeded.
	started bool
	// quorum is the last that the hooks were told, and witness a member then.
	quorum  bool
	witness Info
}

type member struct {
	id       uint64
	hostname string
	address  netip.Addr
	cluster  *etcdCluster
	machine  *Machine

	learner, removed bool
}

func (m *member) hasData() bool { return m.machine.disk != nil && m.machine.disk.etcd == m }

func (m *member) up() bool {
	b := m.machine.boot
	return m.cluster.started && !m.removed && m.hasData() &&
		b != nil && b.servicesUp && !b.etcdStopped && !m.machine.unhealthy["etcd"]
}

func (m *member) healthy() bool { return m.up() && !m.learner && m.cluster.hasQuorum() }

// votes counts the voting members, and those of them that are up.
func (c *etcdCluster) votes() (up, all int) {
	for _, m := range c.members {
		if !m.learner {
			all++
			if m.up() {
				up++
			}
		}
	}
	return up, all
}

func (c *etcdCluster) hasQuorum() bool {
	up, all := c.votes()
	return up > all/2
}

// leader is the oldest healthy member, or nil.
func (c *etcdCluster) leader() *member {
	if at := slices.IndexFunc(c.members, (*member).healthy); at >= 0 {
		return c.members[at]
	}
	return nil
}

func (c *etcdCluster) add(b *boot, learner bool) *member {
	m := &member{id: rand.Uint64() | 1, hostname: b.hostname(), cluster: c, machine: b.machine, learner: learner}
	if addresses := b.addresses(); len(addresses) > 0 {
		m.address = addresses[0].Addr()
	}
	c.members = append(c.members, m)
	b.machine.disk.etcd = m
	return m
}

// remove applies etcd's strict reconfiguration check: a member that is up may go
// only if those that stay are a quorum.
func (c *etcdCluster) remove(id uint64) error {
	if !c.hasQuorum() {
		return errNoLeader
	}
	at := slices.IndexFunc(c.members, func(m *member) bool { return m.id == id })
	if at < 0 {
		return status.Error(codes.NotFound, "etcdserver: member not found")
	}
	m := c.members[at]
	if up, all := c.votes(); !m.learner && m.up() && up-1 <= (all-1)/2 {
		return errUnhealthy
	}
	m.removed = true
	c.members = slices.Delete(c.members, at, at+1)
	m.machine.record(LeftEtcd)
	return nil
}

func (l *Lab) watchQuorum(c *etcdCluster) {
	// A cluster whose data is all gone is over, and says nothing of later ones.
	if !c.started || !c.quorum && !slices.ContainsFunc(c.members, (*member).hasData) {
		return
	}
	up, all := c.votes()
	l.history.measure(up-(all/2+1), all-up)
	has := c.hasQuorum()
	if has == c.quorum {
		return
	}
	if c.quorum = has; has {
		c.witness = c.leader().machine.info()
	}
	if l.hooks.Quorum == nil {
		return
	}
	witness, previous, done := c.witness, l.lastNotice, make(chan struct{})
	l.lastNotice = done
	go func() {
		defer close(done)
		<-previous
		l.hooks.Quorum(witness, has)
	}()
}

// member returns whose etcd data the machine has, or nil.
func (b *boot) member() *member {
	if b.machine.disk == nil {
		return nil
	}
	return b.machine.disk.etcd
}

// reachableCluster is the cluster that answers when a machine asks any control
// plane: its own, or else the oldest that has quorum.
func (b *boot) reachableCluster() *etcdCluster {
	if m := b.member(); m != nil && m.up() {
		return m.cluster
	}
	for _, c := range b.lab.clusters {
		if bytes.Equal(c.ca, b.config.Cluster().IssuingCA().Crt) && c.hasQuorum() {
			return c
		}
	}
	return nil
}

// joinEtcd takes a control plane one step towards a vote, if it can take one.
func (b *boot) joinEtcd() {
	if b.joining || b.nextJoinStep() == nil {
		return
	}
	b.joining = true
	time.AfterFunc(b.lab.timing.EtcdJoin/2, func() {
		if b.ctx.Err() != nil {
			return
		}
		b.lab.update(func() {
			b.joining = false
			if step := b.nextJoinStep(); step != nil {
				step()
			}
		})
	})
}

func (b *boot) gaveUp() bool { return b.member() == nil && b.lab.now().Sub(b.began) > 30*time.Minute }

func (b *boot) nextJoinStep() func() {
	if !b.servicesUp || b.etcdStopped || !b.controlPlane() {
		return nil
	}
	m := b.member()
	if m != nil {
		if !m.learner || !m.up() || !m.cluster.hasQuorum() {
			return nil
		}
		return func() {
			m.learner = false
			b.machine.record(JoinedEtcd)
		}
	}
	c := b.reachableCluster()
	if c == nil || b.gaveUp() {
		return nil
	}
	// etcd adds nobody while a voter is down, or at an address that it lists. So
	// a dead control plane must be removed before its replacement can join.
	for _, other := range c.members {
		taken := slices.ContainsFunc(b.addresses(), func(p netip.Prefix) bool { return p.Addr() == other.address })
		if taken || !other.learner && !other.up() {
			return nil
		}
	}
	return func() { c.add(b, true) }
}

func (b *boot) leaveEtcd() error {
	m := b.member()
	if m == nil || !m.up() && !m.removed {
		return errNoEtcd
	}
	if !m.removed {
		if err := m.cluster.remove(m.id); err != nil {
			return err
		}
	}
	b.etcdStopped, b.machine.disk.etcd = true, nil
	return nil
}

// startCluster runs the Bootstrapped hook, if this machine's cluster awaits it.
func (b *boot) startCluster() error {
	m := read(b.lab, func() *member {
		if m := b.member(); m != nil && !m.cluster.started {
			return m
		}
		return nil
	})
	if m == nil {
		return nil
	}
	var err error
	if hook := b.lab.hooks.Bootstrapped; hook != nil {
		err = hook(b.ctx, b.machine.Info(), m.cluster.snapshot)
	}
	b.lab.update(func() {
		if err != nil {
			b.machine.problem = "bootstrap: " + err.Error()
			return
		}
		m.cluster.started, m.cluster.quorum = true, true
		m.cluster.witness = b.machine.info()
	})
	return nil
}
