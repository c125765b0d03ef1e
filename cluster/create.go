package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox"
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

const (
	// createRounds bounds the losses to other runs. Someone wins each round.
	createRounds = 30
	// creatingPatience is how long to wait for a create that may be somebody
	// else's hour-long restore. Rule 3 makes it safe to go on.
	creatingPatience = 30 * time.Second
)

func (v *vm) committed() bool {
	return v.marker.Stage != marker.Discarded && (v.marker.Stage != marker.New || media(v.VM, cidataSlot) != "")
}

// settleTwins picks one VM for each node: the committed one, or else the lowest VMID.
func settleTwins(vms []*vm) (winners, losers []*vm) {
	rank := func(v *vm) int {
		if v.committed() {
			return 0
		}
		return 1
	}
	ordered := slices.SortedFunc(slices.Values(vms), func(a, b *vm) int { return cmp.Or(rank(a)-rank(b), a.Ref.VMID-b.Ref.VMID) })
	won := map[nodeID]bool{}
	for _, v := range ordered {
		if won[v.id()] || v.marker.Stage == marker.Discarded {
			losers = append(losers, v)
			continue
		}
		won[v.id()] = true
		winners = append(winners, v)
	}
	return winners, losers
}

// createVMs gives each of the nodes a stopped VM, and exactly one.
func (r *run) createVMs(ctx context.Context, nodes []*node) error {
	var lost error
	for range createRounds {
		missing, err := r.adopt(ctx, nodes)
		switch {
		case errors.Is(err, errCommitted):
			lost = err
			continue
		case err != nil || len(missing) == 0:
			return err
		}
		for _, n := range missing {
			if err := r.dropRemains(ctx, n); err != nil {
				return err
			}
		}
		if lost, err = r.createRound(ctx, missing); err != nil {
			return err
		}
	}
	return fmt.Errorf("the VMs are still not all there after %d tries: %w", createRounds, cmp.Or(lost, ErrStalePlan))
}

// adopt gives nodes the VMs that exist, and returns those that have none.
func (r *run) adopt(ctx context.Context, nodes []*node) (missing []*node, err error) {
	untagged := slices.ContainsFunc(r.seen.ours, func(v *vm) bool { return !slices.Contains(v.Tags, r.tag()) })
	var f *fleet
	err = wait.For(ctx, creatingPatience, "VMs that are being created", func(context.Context) (err error) {
		if f, err = r.readVMs(ctx, untagged); err != nil {
			return wait.Final(err)
		}
		if len(f.creating) > 0 {
			return fmt.Errorf("VM %d is locked", f.creating[0].VMID)
		}
		return nil
	})
	if _, impatient := errors.AsType[*wait.TimeoutError](err); err != nil && !impatient {
		return nil, err
	}
	found := findings{locate: r.file.Problem}
	r.claim(f, &found)
	for _, guest := range f.unread {
		if !slices.ContainsFunc(r.seen.unread, func(g proxmox.Guest) bool { return g.VMID == guest.VMID }) {
			found.add(fmt.Errorf("VM %d cannot be read, because host %s has gone offline: %w", guest.VMID, guest.Host, ErrStalePlan))
		}
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	winners, losers := settleTwins(f.ours)
	for _, loser := range losers {
		if err := r.discard(ctx, loser); err != nil {
			return nil, err
		}
	}
	for _, n := range nodes {
		if n.vm = find(winners, func(v *vm) bool { return v.id() == n.id }); n.vm == nil {
			missing = append(missing, n)
		} else {
			n.host = n.vm.Ref.Host
		}
	}
	return missing, nil
}

// createRound creates VMs in parallel. Failures that another round may cure come back as lost.
func (r *run) createRound(ctx context.Context, missing []*node) (lost, err error) {
	vmids, err := r.freeVMIDs(ctx, len(missing))
	if err != nil {
		return nil, err
	}
	failures := make([]error, len(missing))
	var creates sync.WaitGroup
	for i, n := range missing {
		creates.Go(func() { failures[i] = r.createVM(ctx, n, vmids[i]) })
	}
	creates.Wait()
	for i, failure := range failures {
		if ctx.Err() == nil && passing(failure) || errors.Is(failure, proxmox.ErrExists) {
			lost, failures[i] = failure, nil
		}
	}
	return lost, errors.Join(failures...)
}

func (r *run) freeVMIDs(ctx context.Context, count int) ([]int, error) {
	allowed := r.file.Proxmox.VMIDs
	// Proxmox would take a new VM for the owner of the disks that have its VMID in their names.
	owners := []int{r.file.Addons.CSI.OwnerVMID}
	for i := range r.seen.volumes {
		if handle, err := csi.HandleOf(&r.seen.volumes[i]); err == nil {
			owners = appendNew(owners, handle.Owner())
		}
	}
	for _, h := range r.seen.hosts {
		for _, volumes := range h.volumes {
			for _, volume := range volumes {
				if strings.Contains(volume.ID.Name(), "-pvc-") {
					owners = appendNew(owners, volume.Owner)
				}
			}
		}
	}
	vmids := make([]int, count)
	for i, from := 0, allowed.From; i < count; i++ {
		vmid, err := r.pve.NextVMID(ctx, from, owners...)
		if err != nil {
			return nil, err
		}
		if vmid > allowed.To {
			return nil, r.file.Problem("spec.proxmox.vmids", "%d VMIDs are needed, and %d are free from %d to %d", count, i, allowed.From, allowed.To)
		}
		vmids[i], from = vmid, vmid+1
	}
	return vmids, nil
}

func (r *run) createVM(ctx context.Context, n *node, vmid int) error {
	ref := proxmox.VMRef{Host: cmp.Or(r.work.destinations[n.id], n.host), VMID: vmid}
	r.begin(change.Node, n.name())
	r.report(n, "creating %s", ref)
	id := uuid.NewString()
	settings := r.vmSettings(n.want)
	// The drives are filled later: cidata names the VMID, which may yet be lost.
	settings[cidataSlot], settings[imageSlot] = emptyDrive, emptyDrive
	ctx, cancel := r.taskContext(ctx)
	defer cancel()
	err := r.pve.CreateVM(ctx, ref, proxmox.VMSpec{
		UUID: id, Description: r.newMarker(n.want, vmid, id).Describe(n.want.Description), Extra: settings,
	}, proxmox.CreateOptions{})
	if err != nil {
		return fmt.Errorf("%s: %w", n.name(), err)
	}
	return nil
}

func (r *run) discardTwins(ctx context.Context) error {
	for _, twin := range r.seen.twins {
		if err := r.do(change.Node, twinName(twin), "deleted", func() error { return r.discard(ctx, twin) }); err != nil {
			return err
		}
	}
	return nil
}

// discard deletes a twin, unless it has been committed meanwhile.
func (r *run) discard(ctx context.Context, twin *vm) error {
	loser := &node{vm: twin, host: twin.Ref.Host}
	err := r.edit(ctx, loser, func(m *marker.Marker, _ proxmox.VMOptions) error {
		if loser.vm.committed() {
			return fmt.Errorf("%s %w", twin, errCommitted)
		}
		m.Stage = marker.Discarded
		return nil
	})
	if err == nil {
		err = r.deleteVM(ctx, loser)
	}
	return unlessGone(err)
}

var errCommitted = errors.New("was started by another run")

// dropRemains removes the etcd member, the attachments and the Node of a VM that
// somebody deleted. Each is named by its ID, so a newer one is safe.
func (r *run) dropRemains(ctx context.Context, n *node) error {
	if member := memberOf(r.seen.members, n); member != nil && n.replaces == "" {
		r.report(n, "removing its old etcd member")
		if err := r.removeMember(ctx, n, member.ID); err != nil {
			return err
		}
	}
	ctx, cancel := r.taskContext(ctx)
	defer cancel()
	if r.holding() {
		// Kubernetes would take the volumes to be attached to the new VM of the same name.
		if err := r.kube.DeleteAttachments(ctx, n.name(), csi.DriverName); err != nil {
			return fmt.Errorf("releasing the volumes of %s: %w", n.name(), err)
		}
	}
	if n.kube == nil {
		return nil
	}
	err := r.kube.DeleteNode(ctx, n.kube)
	n.kube = nil
	return err
}
