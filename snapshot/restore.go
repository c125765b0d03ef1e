package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// RestoreResult says what a restore has changed.
type RestoreResult struct {
	// Volumes are those that now hold the snapshot, or that an abort has put
	// back as they were.
	Volumes []RestoreVolume `json:"volumes"`
	// Downtime runs from the first pod that this run stopped until all were
	// Ready.
	Downtime time.Duration `json:"downtimeNanoseconds"`
	// UndoCommand brings back what the volumes held.
	UndoCommand string `json:"undoCommand,omitempty"`
}

// Restore carries out a plan from [Client.PlanRestore], [Client.PlanAbort] or [Client.PlanRecover].
// It succeeds only when the pods are Ready again.
//
// If it fails before the volumes are given back, it rolls back and the error
// matches [ErrRolledBack]. If it cannot, or if ctx ends, the error is an
// [*UnfinishedError]. A [*NotReadyError] means that the volumes are restored.
func (c *Client) Restore(ctx context.Context, plan *RestorePlan) (RestoreResult, error) {
	if err := plan.sealed.check(plan); err != nil {
		return RestoreResult{}, err
	}
	if plan.offline == nil {
		return c.restoreToNewClaims(ctx, plan)
	}
	for _, d := range plan.downloads {
		if err := c.download(ctx, d); err != nil {
			c.onEvent.In(StepDownload).Report(d.to.key, progress.Failed, "stopped")
			return RestoreResult{}, fmt.Errorf("claim %s: %w\nNo volume was changed, and no pod stopped", d.to.key, err)
		}
	}
	var op offline.Operation
	if plan.operation != nil {
		bound := *plan.operation
		bound.client = c
		op = &bound
	}
	ran, err := c.engine().Run(ctx, plan.offline, op)
	result := RestoreResult{Downtime: ran.Downtime}
	if name := plan.offline.Members[0].Journal.Spec.Snapshot; err == nil && op != nil {
		c.dropStaged(ctx, plan.operation, name)
	} else if errors.Is(err, ErrRolledBack) && slices.ContainsFunc(plan.Volumes, func(v RestoreVolume) bool { return v.Copied }) {
		err = fmt.Errorf("%w\nWhat was copied stays for the next try, as snapshot %s", err, name)
	}
	if !ran.Done {
		return result, err
	}
	result.Volumes = plan.Volumes
	claims, first, outcome := offline.Keys(plan.offline.Members), plan.offline.Members[0].Journal, "restored"
	switch {
	case plan.Outdated:
		outcome = "left as it was"
	case plan.Abort:
		outcome = "rolled back"
	default:
		result.UndoCommand = c.command("restore", claims, "--undo")
	}
	_, notReady := errors.AsType[*NotReadyError](err)
	switch {
	case err == nil:
		for _, claim := range claims {
			c.onEvent.In(StepStart).Report(claim, progress.Done, "%s", outcome)
		}
	case notReady && result.UndoCommand == "":
		err = fmt.Errorf("the data is %s, but %w", outcome, err)
	case notReady:
		if first.Spec.Choice.Undo {
			// Undoing again would be this very request, which only waits.
			result.UndoCommand = c.command("restore", claims, "--snapshot", storage.UndoName(first.Spec.ID))
		}
		err = fmt.Errorf("the data is restored, but %w\nTo wait again: %s\nTo undo it:    %s", err, c.operationOf(first).FinishCommand, result.UndoCommand)
	}
	return result, err
}

// restoring swaps every volume with its snapshot, exactly once.
type restoring struct {
	client    *Client
	clusterID string
	// These go by claim.
	volumes   map[string]*volume
	growsFrom map[string]int64
}

func (o *restoring) Prepare(ctx context.Context, r *offline.Run) (stop bool, err error) {
	r.Report(r.Members, StepPrepare, progress.Working, "preparing snapshot %s on the host", r.Members[0].Journal.Spec.Snapshot)
	err = offline.OnHosts(r.Members, func(m *offline.Member) (err error) {
		m.Changed, err = m.Store.Prepare(ctx, o.request(m))
		return err
	})
	return slices.ContainsFunc(r.Members, unswapped), err
}

func unswapped(m *offline.Member) bool { return !m.Changed }

func (o *restoring) Work(ctx context.Context, r *offline.Run) error {
	err := offline.OnHosts(offline.Where(r.Members, unswapped), func(m *offline.Member) error {
		r.Report([]*offline.Member{m}, StepSwap, progress.Working, "swapping in snapshot %s", m.Journal.Spec.Snapshot)
		_, err := m.Store.Swap(ctx, o.request(m))
		return err
	})
	if err != nil {
		return err
	}
	for _, m := range r.Members {
		if v := o.volumes[m.Key()]; v.claim != nil {
			o.client.growFilesystem(ctx, v.claim, v.pv, o.growsFrom[m.Key()])
		}
	}
	return ctx.Err()
}

func (o *restoring) PrepareRollBack(ctx context.Context, r *offline.Run) error {
	err := r.Inspect(ctx, r.Members)
	for _, m := range r.Members {
		m.Changed = !m.Gone && (m.Journal.Spec.SwapBack || mayHaveSwapped(m, m.Report))
	}
	if err != nil {
		return err
	}
	// The way back takes room, and time that need not be downtime.
	swapped := offline.Where(r.Members, func(m *offline.Member) bool { return m.MayBeChanged() && mayHaveSwapped(m, m.Report) })
	return offline.OnHosts(swapped, func(m *offline.Member) error { return m.Store.PrepareAbort(ctx, o.request(m)) })
}

func mayHaveSwapped(m *offline.Member, report storage.Report) bool {
	id := m.Journal.Spec.ID
	return report.Interrupted[m.Handle.Disk] == id || hasSnapshot(report.Snapshots, m.Handle.Disk, storage.UndoName(id))
}

func (o *restoring) RollBack(ctx context.Context, m *offline.Member) error {
	request := o.request(m)
	if m.Gone {
		return m.Store.Discard(ctx, request)
	}
	if !m.Journal.Spec.SwapBack {
		request.Extra[keyRolledBack] = "1"
	}
	return m.Store.Abort(ctx, request)
}

func (o *restoring) Finish(ctx context.Context, m *offline.Member) error {
	return m.Store.Finish(ctx, o.request(m))
}

func (o *restoring) request(m *offline.Member) storage.Restore {
	spec := m.Journal.Spec
	return storage.Restore{
		ID: spec.ID, Epoch: spec.Epoch, Volume: m.Handle.Disk, Identity: spec.Identity, Snapshot: spec.Snapshot,
		Origin: o.volumes[m.Key()].origin(o.clusterID, spec.ID, Quiesced),
	}
}
