package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// run is one attempt at an operation that stops pods.
//
// Kubernetes cannot write several journals at once, so two rules stand in for
// that. Every pass over the journals goes in the same order and ends at the
// first refusal, which makes the first journal the lock of the set. And no
// member enters a phase before all have entered the one before, so a journal
// that is missing can be understood from those that remain.
type run struct {
	client    *Client
	clusterID string
	opts      StopOptions
	method    StopMethod
	install   bool
	members   []*member
	// replaced are journals of operations that only waited for their pods.
	replaced []*journal.Journal

	stopWatching func()
	stoppedAt    time.Time
}

// member is one claim of a run.
type member struct {
	*volume
	// journal has no UID until it has been written.
	journal *journal.Journal
	// swapped is what the host last said, as far as this run has asked.
	swapped bool
}

func (m *member) phase() journal.Phase { return m.journal.Spec.Phase }

func (m *member) released() bool { return m.phase().Released() }

func (m *member) atWork() bool { return m.phase() == journal.Working }

// fresh returns a copy to work on, so that a plan stays as it was made.
func (r run) fresh(c *Client) *run {
	r.client, r.members = c, slices.Clone(r.members)
	for i, m := range r.members {
		r.members[i] = &member{volume: m.volume, journal: new(*m.journal)}
	}
	return &r
}

// do takes the journals and calls work, with a context that ends if another run
// takes them over.
func (r *run) do(ctx context.Context, aborting bool, work func(context.Context) error) error {
	if err := r.installFence(ctx); err != nil {
		return err
	}
	if err := r.begin(ctx, aborting); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watching, stop := context.WithCancel(ctx)
	ended, first := make(chan struct{}), *r.members[0].journal
	go func() {
		defer close(ended)
		if err := r.client.journals.AwaitTakeover(watching, first); errors.Is(err, ErrTakenOver) {
			cancel(err)
		}
	}()
	r.stopWatching = func() { stop(); <-ended }
	defer r.stopWatching()

	err := work(ctx)
	if err != nil {
		r.report(r.members, progress.Failed, "stopped")
	}
	return err
}

func (r *run) installFence(ctx context.Context) error {
	if !r.install {
		return nil
	}
	r.report(r.members, progress.Working, "installing the restore fence")
	err := fence.Install(ctx, r.client.config)
	if errors.Is(err, fence.ErrNoPolicy) {
		if r.method == ByFence {
			r.method = ByScaling
			r.report(r.members[:1], progress.Warning, "%v; %s", err, scalingWarning)
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("%w; a cluster administrator can install it with: kubectl pve snapshot manifests fence | kubectl apply -f -", err)
	}
	return nil
}

func (r *run) begin(ctx context.Context, aborting bool) error {
	journals := r.client.journals
	for _, j := range r.replaced {
		if err := journals.Delete(ctx, j); err != nil {
			return err
		}
	}
	created := r.where(func(m *member) bool { return m.journal.UID == "" })
	err := r.takeAll(ctx, aborting)
	for _, m := range created {
		if err != nil && m.journal.UID != "" {
			// One that stays fences nothing, and a rerun goes on from it.
			_ = journals.Delete(ctx, m.journal)
		}
	}
	return err
}

func (r *run) takeAll(ctx context.Context, aborting bool) error {
	for _, m := range r.members {
		if err := r.take(ctx, m, aborting); err != nil {
			return err
		}
	}
	// Creating a journal succeeds even after another run has finished the set.
	return r.client.journals.Check(ctx, r.members[0].journal)
}

func (r *run) take(ctx context.Context, m *member, aborting bool) error {
	if m.journal.UID != "" {
		r.report([]*member{m}, progress.Working, "taking over from %s at %s", m.journal.Spec.Holder, m.phase())
		return r.client.journals.TakeOver(ctx, m.journal, r.client.holder, func(current *journal.Journal) error {
			if current.Spec.Aborting && !aborting && current.Spec.Operation == journal.Restore {
				return r.client.busy(current)
			}
			return nil
		})
	}
	m.journal.Spec.Holder = r.client.holder
	err := r.client.journals.Create(ctx, m.journal)
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("claim %s: %w: it began after this plan was made; run the command again to see it", m.key, ErrBusy)
	}
	return err
}

// enter brings the members that are not there yet to a phase.
func (r *run) enter(ctx context.Context, members []*member, phase journal.Phase) error {
	for _, m := range members {
		if m.phase().Reached(phase) {
			continue
		}
		if err := r.update(ctx, m, func(j *journal.Journal) { j.Enter(phase) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) update(ctx context.Context, m *member, change func(*journal.Journal)) error {
	return r.client.journals.Update(ctx, m.journal, change)
}

// finish removes the journals. It comes last: without them, the same command
// is a new operation.
func (r *run) finish(ctx context.Context) error {
	r.stopWatching()
	for i, m := range r.members {
		if err := r.client.journals.Delete(ctx, m.journal); err != nil {
			return r.client.stoppedAt(ctx, r.members[i], err)
		}
	}
	return nil
}

// unfinished explains an error that leaves the journals in place.
func (r *run) unfinished(ctx context.Context, err error) error {
	return r.client.stoppedAt(ctx, r.members[len(r.members)-1], err)
}

func (c *Client) stoppedAt(ctx context.Context, m *member, err error) error {
	if lost := takeover(ctx, err); lost != nil {
		return lost
	}
	return &UnfinishedError{Operation: c.operationOf(m.journal), Err: err}
}

// takeover returns an ErrTakenOver if that is what lies behind err.
func takeover(ctx context.Context, err error) error {
	switch {
	case errors.Is(context.Cause(ctx), ErrTakenOver):
		return context.Cause(ctx)
	case errors.Is(err, ErrTakenOver):
		return err
	}
	return nil
}

func (r *run) report(members []*member, state progress.State, format string, args ...any) {
	for _, m := range members {
		r.client.onEvent.Report(m.key, state, format, args...)
	}
}

func (r *run) where(keep func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return !keep(m) })
}

func (r *run) some(is func(*member) bool) bool { return slices.ContainsFunc(r.members, is) }

func (r *run) claims() []string {
	claims := make([]string, len(r.members))
	for i, m := range r.members {
		claims[i] = m.key
	}
	return claims
}

func (r *run) downtime() time.Duration {
	if r.stoppedAt.IsZero() {
		return 0
	}
	return time.Since(r.stoppedAt)
}

// byNamespace keeps the members' order.
func byNamespace(members []*member) [][]*member {
	var groups [][]*member
	for i, m := range members {
		if i == 0 || m.journal.Namespace != members[i-1].journal.Namespace {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], m)
	}
	return groups
}

// inspect asks the hosts anew about the members' volumes.
func inspect(ctx context.Context, members []*member) (map[*pool]storage.Report, error) {
	return eachPool(byPool(members, func(m *member) *pool { return m.pool }), func(p *pool, members []*member) (storage.Report, error) {
		var disks []string
		for _, m := range members {
			disks = append(disks, m.handle.Disk)
		}
		return p.store.Inspect(ctx, disks...)
	})
}

func hasSnapshot(report storage.Report, disk, name string) bool {
	return slices.ContainsFunc(report.Snapshots, func(s storage.Snapshot) bool { return s.Volume == disk && s.Name == name })
}
