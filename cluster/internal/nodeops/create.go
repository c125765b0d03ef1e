package nodeops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// Proxmox reserves no VMIDs and has no lock to take, so runs that create VMs
// at once agree like this:
//
//  1. Each gives the missing nodes the free VMIDs in ascending order. Two runs
//     of one file thus ask for the same VMID for a node, and one is refused.
//  2. After each round a run reads all VMs, and waits for those that are still
//     being created. Only then does it try other VMIDs.
//  3. A third party can still make them disagree, and so make twins. Neither
//     has started: a VM counts only once it is committed by getting its cidata,
//     and a run discards all but one twin before it commits. Both changes carry
//     the config's digest, so a VM cannot be both.

// createRounds bounds the losses to other runs. Someone wins each round.
const createRounds = 30

// create gives each of the nodes a stopped VM, and exactly one.
func (o VMs) create(ctx context.Context, nodes []*state.Node) error {
	var lost error
	stuck := map[int]bool{}
	for range createRounds {
		missing, err := o.findExisting(ctx, nodes, stuck)
		switch {
		case errors.Is(err, errCommitted):
			lost = err
			continue
		case err != nil || len(missing) == 0:
			return err
		}
		for _, n := range missing {
			if err := o.Life.removeLeftovers(ctx, n); err != nil {
				return err
			}
		}
		if lost, err = o.createRound(ctx, missing); err != nil {
			return err
		}
	}
	return fmt.Errorf("the VMs are still not all there after %d tries: %w", createRounds, cmp.Or(lost, change.ErrStalePlan))
}

// findExisting gives nodes the VMs that exist, and returns those that have none.
// It notes in stuck the VMIDs whose creation it has waited for in vain.
func (o VMs) findExisting(ctx context.Context, nodes []*state.Node, stuck map[int]bool) (missing []*state.Node, err error) {
	untagged := o.tagsLater() || slices.ContainsFunc(o.Seen.Ours, func(v *state.VM) bool { return !slices.Contains(v.Tags, o.Want.Tag()) })
	var f *state.Guests
	err = wait.For(ctx, o.Waits.Creating, "VMs that are being created", func(context.Context) (err error) {
		if f, err = o.ReadVMs(ctx, untagged); err != nil {
			return wait.Final(err)
		}
		if f.Creating = slices.DeleteFunc(f.Creating, func(g proxmox.Guest) bool { return stuck[g.VMID] }); len(f.Creating) > 0 {
			return fmt.Errorf("VM %d is locked", f.Creating[0].VMID)
		}
		return nil
	})
	if _, timedOut := errors.AsType[*wait.TimeoutError](err); err != nil && !timedOut {
		return nil, err
	}
	for _, guest := range f.Creating {
		stuck[guest.VMID] = true
		o.OnEvent.Report(guest.Host, progress.Warning, "VM %d is still locked for its creation; if no task is at work on it, run \"qm unlock %[1]d\" and delete it", guest.VMID)
	}
	found := state.Findings{Locate: o.File.Problem}
	o.Want.Claim(f, &found)
	for _, guest := range f.Unread {
		if !slices.ContainsFunc(o.Seen.Unread, func(g proxmox.Guest) bool { return g.VMID == guest.VMID }) {
			found.Add(fmt.Errorf("VM %d cannot be read, because host %s has gone offline: %w", guest.VMID, guest.Host, change.ErrStalePlan))
		}
	}
	if err := found.Err(); err != nil {
		return nil, err
	}
	winners, losers := state.ChooseTwins(f.Ours)
	for _, loser := range losers {
		if err := o.discard(ctx, loser); err != nil {
			return nil, err
		}
	}
	for _, n := range nodes {
		if n.VM = lists.Find(winners, func(v *state.VM) bool { return v.ID() == n.ID }); n.VM == nil {
			missing = append(missing, n)
		} else {
			n.Host = n.VM.Ref.Host
		}
	}
	return missing, nil
}

// createRound creates VMs, and returns as lost the failures that another round may fix.
// A host makes one at a time: if one task ends just as its daemon starts another, it gives
// that up, and leaves an empty VM that only root can unlock.
func (o VMs) createRound(ctx context.Context, missing []*state.Node) (lost, err error) {
	vmids, err := o.freeVMIDs(ctx, len(missing))
	if err != nil {
		return nil, err
	}
	failures := make([]error, len(missing))
	byHost := map[string][]int{}
	for i, n := range missing {
		host := cmp.Or(o.Hosts[n.ID], n.Host)
		byHost[host] = append(byHost[host], i)
	}
	var creates sync.WaitGroup
	for host, queue := range byHost {
		creates.Go(func() {
			for _, i := range queue {
				if failures[i] = o.createOne(ctx, missing[i], proxmox.VMRef{Host: host, VMID: vmids[i]}); ctx.Err() != nil {
					return
				}
			}
		})
	}
	creates.Wait()
	for i, failure := range failures {
		if ctx.Err() == nil && isRetryable(failure) || errors.Is(failure, proxmox.ErrExists) {
			lost, failures[i] = failure, nil
		}
	}
	return lost, errors.Join(failures...)
}

func (o VMs) freeVMIDs(ctx context.Context, count int) ([]int, error) {
	allowed := o.File.Proxmox.VMIDs
	// Proxmox would take a new VM for the owner of the disks that have its VMID in their names.
	owners := append(topology.Owners(topology.Volumes(o.Seen.Volumes)), o.File.Addons.CSI.OwnerVMID)
	for _, h := range o.Seen.Hosts {
		for _, volumes := range h.Volumes {
			for _, volume := range volumes {
				if strings.Contains(volume.ID.Name(), "-pvc-") {
					owners = lists.AppendNew(owners, volume.Owner)
				}
			}
		}
	}
	vmids := make([]int, count)
	for i, from := 0, allowed.From; i < count; i++ {
		vmid, err := o.PVE.NextVMID(ctx, from, owners...)
		if err != nil {
			return nil, err
		}
		if vmid > allowed.To {
			return nil, o.File.Problem("spec.proxmox.vmids", "%d VMIDs are needed, and %d are free from %d to %d", count, i, allowed.From, allowed.To)
		}
		vmids[i], from = vmid, vmid+1
	}
	return vmids, nil
}

func (o VMs) createOne(ctx context.Context, n *state.Node, ref proxmox.VMRef) error {
	o.Record.Begin(change.Node, n.Name())
	o.report(n, StepCreate, "creating %s", ref)
	id := uuid.NewString()
	settings := o.Want.VMSettings(n.Want)
	// The drives are filled later: cidata names the VMID, which may yet be lost.
	settings[state.CidataSlot], settings[state.ImageSlot] = state.EmptyDrive, state.EmptyDrive
	if o.tagsLater() {
		delete(settings, "tags")
	}
	ctx, cancel := o.taskContext(ctx)
	defer cancel()
	m := o.Want.NewMarker(n.Want, ref.VMID, id)
	m.Evacuated, m.StandsInFor = o.Evacuated, n.StandsInFor
	err := o.PVE.CreateVM(ctx, ref, proxmox.VMSpec{
		UUID: id, Description: m.Describe(n.Want.Description), Extra: settings,
	}, proxmox.CreateOptions{Pool: cmp.Or(n.Want.ResourcePool, n.Extras.Pool)})
	if err != nil {
		return fmt.Errorf("%s: %w", n.Name(), err)
	}
	return nil
}

// tagsLater reports whether a VM gets its tags only with its cidata. Where tags are
// restricted, Proxmox 9.2 refuses a new VM even those that are allowed.
func (o VMs) tagsLater() bool { return o.Seen.TagRules != nil && !o.Seen.TagRules.Free }

// discard deletes a twin, unless it has been committed meanwhile.
func (o VMs) discard(ctx context.Context, twin *state.VM) error {
	loser := &state.Node{VM: twin, Host: twin.Ref.Host}
	err := o.EditMarker(ctx, loser, func(m *marker.Marker, _ proxmox.VMOptions) error {
		if loser.VM.Committed() {
			return fmt.Errorf("%s %w", twin, errCommitted)
		}
		m.Stage = marker.Discarded
		return nil
	})
	if err == nil {
		err = o.Delete(ctx, loser)
	}
	if err = unlessGone(err); err == nil {
		o.Record.Did(change.Step{Action: change.Delete, Kind: change.Node, Name: twin.TwinName()})
	}
	return err
}

var errCommitted = errors.New("was started by another run")

// DeleteTwin deletes a second VM of a node, which never started.
func (o VMs) DeleteTwin(ctx context.Context, twin *state.VM) error {
	return o.do(change.Node, twin.TwinName(), "deleted", func() error { return o.discard(ctx, twin) })
}
