package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// MoveResult says what a move has changed.
type MoveResult struct {
	// Volumes are those that have moved, or that an abort has left where they were.
	Volumes []MoveVolume `json:"volumes"`
	// Downtime runs from the first pod that this run stopped until all were Ready.
	Downtime time.Duration `json:"downtimeNanoseconds"`
}

// Move carries out a plan from [Client.PlanMove]. It copies the volumes while their pods
// run, stops the pods, sends and checks what has changed, and replaces each PersistentVolume
// under its claim, which keeps its UID. The old disk stays, as a Released volume.
//
// Its errors are those of [Client.Restore]. Both disks have the reclaim policy Retain
// until the move is done or rolled back.
func (c *Client) Move(ctx context.Context, plan *MovePlan) (MoveResult, error) {
	result := MoveResult{Volumes: []MoveVolume{}}
	if err := plan.sealed.check(plan); err != nil || plan.offline == nil {
		return result, err
	}
	op := &moving{client: c, moves: plan.moves, copies: map[string]*copier{}}
	for claim, m := range plan.moves {
		op.copies[claim] = &copier{client: c, clusterID: plan.clusterID, move: m}
	}
	ran, err := c.engine().Run(ctx, plan.offline, op)
	if result.Downtime = ran.Downtime; ran.Done {
		result.Volumes = plan.Volumes
	}
	if _, notReady := errors.AsType[*NotReadyError](err); notReady && !plan.Abort {
		first := plan.offline.Members[0].Journal
		err = fmt.Errorf("the volumes have moved, but %w\nTo wait again:    %s\nTo move them back: %s",
			err, c.operationOf(first).FinishCommand, c.moveBackCommand(plan.offline.Members))
	}
	for _, v := range result.Volumes {
		if at := v.To; err == nil {
			if plan.Abort {
				at = v.From
			}
			c.onEvent.In(StepStart).Report(key(v.Namespace, v.Claim), progress.Done, "on %s", strings.TrimPrefix(at.Zone+"/"+at.Storage, "/"))
		}
	}
	return result, err
}

// moving takes every volume to its target. Which disk a PersistentVolume names says how far one has come.
type moving struct {
	client *Client
	// These go by claim.
	moves  map[string]*move
	copies map[string]*copier
}

// pending returns the members whose PersistentVolume is still the old one.
func (o *moving) pending(ctx context.Context, r *offline.Run) (pending []*offline.Member, err error) {
	for _, m := range r.Members {
		one := o.moves[m.Key()]
		pv, err := o.client.readVolume(ctx, one.before.Name)
		if err != nil {
			return nil, err
		}
		// It is deleted only after the last of the data has been checked.
		if m.Changed = pv == nil || pv.DeletionTimestamp != nil || !hasDisk(pv, one.before); !m.Changed {
			pending = append(pending, m)
		} else if !m.MayBeChanged() {
			return nil, fmt.Errorf("claim %s: its PersistentVolume %s has been deleted or replaced", m.Key(), one.before.Name)
		}
	}
	return pending, nil
}

func (o *moving) Prepare(ctx context.Context, r *offline.Run) (stop bool, err error) {
	pending, err := o.pending(ctx, r)
	for _, m := range pending {
		if err == nil {
			err = o.client.hold(ctx, o.moves[m.Key()], m.Journal)
		}
	}
	if err != nil {
		return false, err
	}
	// Every target is made and has room before anything is copied.
	needs := map[*store]int64{}
	live := offline.Where(pending, func(m *offline.Member) bool { return o.moves[m.Key()].live() })
	for _, m := range pending {
		c := o.copies[m.Key()]
		r.Report([]*offline.Member{m}, StepPrepare, progress.Working, "making the new disk on %s", c.to)
		bytes, err := c.begin(ctx, m, slices.Contains(live, m))
		if needs[c.to] += bytes; err == nil && bytes > 0 {
			err = c.checkRoom(ctx, needs[c.to])
		}
		if err != nil {
			return false, fmt.Errorf("claim %s: %w", m.Key(), err)
		}
	}
	// The second round takes what was written during the first, which is long. Where
	// the storage cannot tell what that is, it would only read everything once more.
	for round := range 2 {
		for _, m := range live {
			c := o.copies[m.Key()]
			if round == 0 {
				err = c.catchUp(ctx, r, m)
			} else if c.store.ops.TracksChanges() && !m.Journal.Spec.Phase.Reached(journal.Stopping) {
				err = c.sync(ctx, r, m, false)
			}
			if err != nil {
				return false, fmt.Errorf("claim %s: %w", m.Key(), err)
			}
		}
	}
	return len(pending) > 0, nil
}

func (o *moving) Work(ctx context.Context, r *offline.Run) error {
	pending, err := o.pending(ctx, r)
	if err != nil {
		return err
	}
	if err := offline.OnHosts(pending, func(m *offline.Member) error { return o.copies[m.Key()].sync(ctx, r, m, true) }); err != nil {
		return err
	}
	for _, m := range r.Members {
		one := o.moves[m.Key()]
		r.Report([]*offline.Member{m}, StepBind, progress.Working, "binding the claim to its new disk")
		// This fails in a run that has been taken over.
		err := r.Note(ctx, m, func(*journal.Journal) {})
		if err == nil {
			err = o.client.rebind(ctx, one, one.after, r.Timeout)
		}
		if err == nil {
			err = o.client.keepDisk(ctx, one.before, one.undoName())
		}
		if err != nil {
			return fmt.Errorf("claim %s: %w", m.Key(), err)
		}
	}
	for _, m := range r.Members {
		err := o.copies[m.Key()].finish(ctx, m)
		if err == nil {
			err = o.client.letGo(ctx, o.moves[m.Key()])
		}
		if err != nil {
			return fmt.Errorf("claim %s: %w", m.Key(), err)
		}
	}
	return nil
}

func (o *moving) PrepareRollBack(ctx context.Context, r *offline.Run) error {
	for _, m := range r.Members {
		one := o.moves[m.Key()]
		pv, err := o.client.readVolume(ctx, one.before.Name)
		if err != nil {
			return err
		}
		// No pod is on either disk, since the fence is up wherever the volume has changed.
		m.Changed = m.MayBeChanged() && pv != nil && !hasDisk(pv, one.before)
	}
	return nil
}

// RollBack deletes the new disk only if no claim has ever had it.
func (o *moving) RollBack(ctx context.Context, m *offline.Member) error {
	one, c := o.moves[m.Key()], o.client
	keptAs := one.before.Name + moveSuffix(one.id)
	if err := c.hold(ctx, one, m.Journal); err != nil {
		return err
	}
	pv, err := c.readVolume(ctx, one.before.Name)
	if err == nil && pv != nil && hasDisk(pv, one.after) {
		c.onEvent.Report(m.Key(), progress.Warning, "the claim had its new disk for a moment, so that stays as the Released volume %s", keptAs)
		err = c.keepDisk(ctx, one.after, keptAs)
	}
	if err == nil && m.MayBeChanged() {
		err = cmp.Or(c.dropVolume(ctx, one.undoName()), c.rebind(ctx, one, one.before, DefaultTimeout))
	}
	if err == nil {
		err = c.letGo(ctx, one)
	}
	if err != nil {
		return err
	}

	// The claim is as it was. What follows only frees room, and its host may be why the move failed.
	if err := o.dropTarget(ctx, m, keptAs); err != nil && !errors.Is(err, proxmox.ErrNotFound) {
		c.onEvent.Report(m.Key(), progress.Warning, "its copy %s stays on %s: %v", one.target.VolumeID(), one.to.host, err)
	}
	if err := o.dropSnapshots(ctx, one, Staged); err != nil {
		c.onEvent.Report(m.Key(), progress.Warning, "the snapshots of the move stay: %v", err)
	}
	return nil
}

func (o *moving) dropTarget(ctx context.Context, m *offline.Member, keptAs string) error {
	one, c := o.moves[m.Key()], o.client
	if pv, err := c.readVolume(ctx, keptAs); pv != nil || err != nil {
		return err
	}
	host, err := one.to.ops.Progress(ctx, storage.Restore{ID: one.id, Epoch: m.Journal.Spec.Epoch, Volume: one.target.Disk})
	if err != nil {
		return err
	}
	if !host.Finished {
		return c.proxmox.DeleteVolume(ctx, one.to.host, proxmox.VolumeID(one.target.VolumeID()))
	}
	c.onEvent.Report(m.Key(), progress.Warning, "this move had finished before an etcd restore brought it back, so the Released volume %s holds newer data; to get that, delete the claim and run: %s",
		keptAs, c.command("recover", []string{m.Key()}, "--from-volume", keptAs))
	return c.keepDisk(ctx, one.after, keptAs)
}

// Finish also removes the base for backups, which the next one does not look for on the old disk.
func (o *moving) Finish(ctx context.Context, m *offline.Member) error {
	return o.dropSnapshots(ctx, o.moves[m.Key()], Staged, BackupBase)
}

func (o *moving) dropSnapshots(ctx context.Context, m *move, kinds ...storage.Kind) error {
	report, err := m.store.ops.Inspect(ctx)
	if err != nil {
		return err
	}
	_, err = m.store.ops.Delete(ctx, slices.DeleteFunc(report.Snapshots, func(s storage.Snapshot) bool {
		return s.Volume != m.handle.Disk || !slices.Contains(kinds, kindOf(s)) || kindOf(s) == Staged && s.Set != m.id
	})...)
	return err
}
