package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// DefaultMaxPause is half the time after which Kubernetes takes a silent node
// for lost.
const DefaultMaxPause = 20 * time.Second

// Group asks for snapshots of one instant, of volumes that one host reaches.
type Group struct {
	Members []Member
	// VM is paused meanwhile, and has every volume that need not be Closed. It
	// can be 0 if at most one is open, or all are on one [Storage.Atomic] storage.
	VM int
	// MaxPause defaults to DefaultMaxPause.
	MaxPause time.Duration
}

// Member is one snapshot of a [Group].
type Member struct {
	Storage *Storage
	Request
}

// Atomic reports whether the storage can snapshot several open volumes at one
// instant, without a pause.
func (s *Storage) Atomic() bool { return s.kind.Atomic }

// CreateGroup takes all of a group's snapshots, in the order of its members, or
// none. It also returns how long the VM was paused, at most.
//
// It is one command on the host, which resumes the VM whatever becomes of the
// caller, and pauses it only while no other call has a VM of that Proxmox
// cluster paused. A VM that was paused already stays so. If one instant cannot
// be had, the error wraps [ErrNeedsQuiesce].
func CreateGroup(ctx context.Context, runner host.Runner, g Group) ([]Snapshot, time.Duration, error) {
	items, vars, err := g.encode()
	if err != nil {
		return nil, 0, err
	}
	r := run(ctx, runner, script.Group(vars))

	var began, ended float64
	if a := r.answers[script.Pause]; a.Reason == "" {
		_ = a.Scan(&began, &ended) // Without an answer, no pause is known.
	}
	paused := time.Duration(math.Round((ended-began)*1000)) * time.Millisecond

	var (
		made     []Snapshot
		failures []error
	)
	// A pause that ran out also shows as a VM that did not stand still.
	for _, whole := range []int{script.Pause, script.Whole} {
		if a := r.answers[whole]; a.Reason != "" && failures == nil {
			failures = append(failures, failure(a))
		}
	}
	for i, it := range items {
		if a, answered := r.answers[i]; a.Reason != "" {
			failures = append(failures, g.Members[i].wrap(failure(a)))
		} else if answered && readCreated(&it.snapshot, a) == nil {
			made = append(made, it.snapshot)
		}
	}
	if failures == nil && len(r.answers) == g.answers() && len(made) == len(items) {
		return made, paused, nil
	}
	return nil, paused, cmp.Or(errors.Join(failures...), r.err, errNoAnswer)
}

// answers counts those of a group that succeeds.
func (g Group) answers() int {
	if g.VM == 0 {
		return len(g.Members)
	}
	return len(g.Members) + 2
}

func (m Member) wrap(err error) error {
	return m.Storage.wrap(fmt.Sprintf(creating, m.Name), m.Volume, err)
}

// encode returns an item for each member, and the variables of group.sh.
func (g Group) encode() ([]item, script.Vars, error) {
	var (
		items    []item
		storages []*Storage
		open     []string
		problems []error
	)
	taken, lines := now(), map[*Storage]string{}
	for i, m := range g.Members {
		it := m.Storage.creation(m.Request, taken)
		items, problems = append(items, it), append(problems, m.wrap(it.err))
		if !slices.Contains(storages, m.Storage) {
			storages = append(storages, m.Storage)
		}
		lines[m.Storage] += it.line(i) + "\n"
		if !m.Closed {
			open = append(open, m.Storage.id+":"+m.Volume)
		}
	}
	if g.VM <= 0 && len(open) > 1 && (len(storages) > 1 || !storages[0].Atomic()) {
		problems = append(problems, fmt.Errorf("%w: there is no VM to pause", ErrNeedsQuiesce))
	}
	vars := script.Vars{
		"storages": "", "expected": strconv.Itoa(g.answers()), "vm": "", "disks": strings.Join(open, " "),
		"max_pause": fmt.Sprint(max(1, math.Ceil(cmp.Or(g.MaxPause, DefaultMaxPause).Seconds()))),
	}
	if g.VM != 0 {
		vars["vm"] = strconv.Itoa(g.VM)
	}
	for _, s := range storages {
		vars["storages"] += s.kind.Part(script.Vars{"items": strings.TrimSuffix(lines[s], "\n")})
	}
	return items, vars, errors.Join(problems...)
}
