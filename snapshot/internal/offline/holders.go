package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/internal/kubewatch"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

const vmReadsAtOnce = 8

// holders says who has the members' volumes. It leaves out those that are free.
type holders map[*Member][]string

func (h holders) add(m *Member, format string, args ...any) {
	h[m] = append(h[m], fmt.Sprintf(format, args...))
}

func (h holders) has(m *Member) bool { return len(h[m]) > 0 }

// set replaces h with what was found, and reports whether all volumes are free.
func (h holders) set(found holders) bool {
	clear(h)
	maps.Copy(h, found)
	return len(h) == 0
}

// awaitFree follows the volumes down from the pods to the host, until each layer
// has let go. It keeps held current, for the message if time runs out.
func (r *Run) awaitFree(ctx context.Context, members []*Member, held holders) error {
	for {
		if err := r.stopPods(ctx, members, held); err != nil {
			return err
		}
		r.Report(active(members), StepDetach, progress.Working, "waiting for the disk to be detached")
		if err := r.awaitDetached(ctx, active(members), held); err != nil {
			return err
		}
		for _, holdersAt := range []func(context.Context, []*Member) (holders, error){r.engine.vmHolders, r.hostHolders} {
			err := poll(ctx, func() (bool, error) {
				found, err := holdersAt(ctx, active(members))
				return err == nil && held.set(found), err
			})
			if err != nil {
				return err
			}
		}
		if away, err := r.stillAway(ctx, active(members)); away || err != nil {
			return err
		}
	}
}

// stillAway catches a fence that was taken down, or a pod that got past it,
// while the layers below were asked.
func (r *Run) stillAway(ctx context.Context, members []*Member) (bool, error) {
	for _, m := range members {
		if r.Scale {
			break
		}
		live, err := r.engine.journals().FenceLive(ctx, m.Journal)
		if err != nil {
			return false, err
		}
		if !live {
			return false, fmt.Errorf("the fence of %s was taken down while its pods were being stopped", m.Key())
		}
	}
	for _, group := range byNamespace(members) {
		pods, err := r.engine.workloads(group[0]).Pods(ctx)
		if err != nil || len(podHolders(group, pods)) > 0 {
			return false, err
		}
	}
	return true, nil
}

func podHolders(members []*Member, pods []*corev1.Pod) holders {
	found := holders{}
	for _, m := range members {
		for _, pod := range workload.Using(pods, m.Journal.Name) {
			found.add(m, "pod %s still uses it, on node %s", pod.Name, cmp.Or(pod.Spec.NodeName, "(none)"))
		}
	}
	return found
}

func (r *Run) awaitDetached(ctx context.Context, members []*Member, held holders) error {
	byVolume := map[string]*Member{}
	for _, m := range members {
		byVolume[m.Journal.Spec.PersistentVolume] = m
	}
	api := r.engine.Kube.StorageV1().VolumeAttachments()
	return kubewatch.Until(ctx, api, metav1.ListOptions{}, func(attachments []*storagev1.VolumeAttachment) (bool, error) {
		found := holders{}
		for _, attachment := range attachments {
			pv := attachment.Spec.Source.PersistentVolumeName
			if pv == nil || byVolume[*pv] == nil {
				continue
			}
			var why string
			if failure := attachment.Status.DetachError; failure != nil {
				why = " (" + failure.Message + ")"
			}
			found.add(byVolume[*pv], "VolumeAttachment %s still attaches it to node %s%s", attachment.Name, attachment.Spec.NodeName, why)
		}
		return held.set(found), nil
	})
}

// VMHolders says, for those of the disks that a VM has or may have, which.
func (e *Engine) VMHolders(ctx context.Context, disks []csi.Handle) (map[csi.Handle]string, error) {
	if len(disks) == 0 {
		return nil, nil
	}
	members := make([]*Member, len(disks))
	for i, disk := range disks {
		members[i] = &Member{Handle: disk}
	}
	found, err := e.vmHolders(ctx, members)
	first := map[csi.Handle]string{}
	for m, reasons := range found {
		first[m.Handle] = slices.Min(reasons)
	}
	return first, err
}

// vmHolders reads the config of every VM that could have one of the disks. A
// stopped VM counts too, since it would open the disk when it starts.
func (e *Engine) vmHolders(ctx context.Context, members []*Member) (holders, error) {
	guests, err := e.Proxmox.Guests(ctx)
	if err != nil {
		return nil, err
	}
	var (
		found = holders{}
		mu    sync.Mutex
		reads errgroup.Group
	)
	reads.SetLimit(vmReadsAtOnce)
	for _, guest := range guests {
		near := Where(members, func(m *Member) bool { return m.Handle.Shared() || m.Handle.Zone == guest.Host })
		if guest.Container || len(near) == 0 {
			continue
		}
		reads.Go(func() error {
			vm, err := e.Proxmox.VM(ctx, guest.Ref())
			if errors.Is(err, proxmox.ErrNotFound) {
				return nil
			}
			if err != nil && !errors.Is(err, proxmox.ErrNotVisible) && !errors.Is(err, proxmox.ErrUnreachable) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, m := range near {
				if err != nil {
					found.add(m, "VM %d on %s may have the disk, since it cannot be read (%v)", guest.VMID, guest.Host, err)
				} else if slot, ok := vm.SlotOf(proxmox.VolumeID(m.Handle.VolumeID())); ok {
					advice := "see: " + e.Commands.Plugin("doctor")
					if strings.HasPrefix(slot, "unused") {
						advice = fmt.Sprintf("removing it through Proxmox can erase the disk, so take that line out of /etc/pve/qemu-server/%d.conf by hand", guest.VMID)
					}
					found.add(m, "VM %d (%s) on %s still lists the disk as %s; %s", guest.VMID, vm.Name, guest.Host, slot, advice)
				}
			}
			return nil
		})
	}
	return found, reads.Wait()
}

func (r *Run) hostHolders(ctx context.Context, members []*Member) (holders, error) {
	err := r.Inspect(ctx, members)
	found := holders{}
	for _, m := range active(members) {
		if holder := m.Report.Volumes[m.Handle.Disk].Holder; holder != "" {
			found.add(m, "host %s has the disk open: %s", m.Journal.Spec.Host, holder)
		}
	}
	return found, err
}
