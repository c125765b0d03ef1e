package talostest

import "slices"

// History is what has happened in a lab, for a test to judge.
type History struct {
	Events []Event
	// Bootstraps counts the etcd clusters that were started, recoveries included.
	Bootstraps int
	// LeastQuorumMargin is the fewest further members that any etcd cluster could
	// have lost at any moment: 1 for three healthy members, 0 while one of them
	// reboots or while a new cluster has fewer, and negative without quorum.
	LeastQuorumMargin int
	QuorumLost        bool
	// MostControlPlanesDown is the most voting members of one cluster that were
	// down together.
	MostControlPlanesDown int

	measured bool
}

// Event is one thing that a machine did.
type Event struct {
	// Machine is the name given to [Lab.NewMachine].
	Machine string
	Kind    EventKind
}

// EventKind says what a machine did.
type EventKind string

// The kinds of event.
const (
	Booted    EventKind = "booted"
	Installed EventKind = "installed"
	// Applied is any config that was accepted, the first included.
	Applied EventKind = "applied"
	// Rebooted is a reboot after the installation's own, for any reason.
	Rebooted     EventKind = "rebooted"
	Upgraded     EventKind = "upgraded"
	Wiped        EventKind = "wiped"
	PoweredOff   EventKind = "powered off"
	Bootstrapped EventKind = "bootstrapped"
	Recovered    EventKind = "recovered"
	JoinedEtcd   EventKind = "joined etcd"
	// LeftEtcd is also recorded for a machine that another one removed.
	LeftEtcd    EventKind = "left etcd"
	Snapshotted EventKind = "snapshotted"
)

// Machines returns who did one kind of thing, in order and once for each time.
func (h History) Machines(kind EventKind) []string {
	var names []string
	for _, event := range h.Events {
		if event.Kind == kind {
			names = append(names, event.Machine)
		}
	}
	return names
}

// History returns what has happened since the lab began, or since ResetHistory.
func (l *Lab) History() History {
	l.mu.Lock()
	defer l.mu.Unlock()
	history := l.history
	history.Events = slices.Clone(history.Events)
	return history
}

// ResetHistory forgets the past, so that a test can judge one step alone.
func (l *Lab) ResetHistory() {
	l.update(func() { l.history = History{} })
}

func (m *Machine) record(kind EventKind) {
	m.lab.history.Events = append(m.lab.history.Events, Event{Machine: m.name, Kind: kind})
}

func (h *History) measure(margin, down int) {
	if !h.measured || margin < h.LeastQuorumMargin {
		h.LeastQuorumMargin, h.measured = margin, true
	}
	h.QuorumLost = h.QuorumLost || margin < 0
	h.MostControlPlanesDown = max(h.MostControlPlanesDown, down)
}
