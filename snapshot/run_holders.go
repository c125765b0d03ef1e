package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/internal/kubewatch"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

const vmReadsAtOnce = 8

// awaitFree follows the volumes down from the pods to the host, until each layer
// has let go. It keeps holders current, for the message if time runs out.
func (r *run) awaitFree(ctx context.Context, members []*member, holders *[]string) error {
	for {
		if err := r.stopPods(ctx, members, holders); err != nil {
			return err
		}
		r.report(members, progress.Working, "waiting for the disk to be detached")
		if err := r.awaitDetached(ctx, members, holders); err != nil {
			return err
		}
		for _, holdersAt := range []func(context.Context, []*member) ([]string, error){r.vmHolders, hostHolders} {
			err := poll(ctx, func() (bool, error) {
				found, err := holdersAt(ctx, members)
				if err == nil {
					*holders = found
				}
				return len(found) == 0, err
			})
			if err != nil {
				return err
			}
		}
		if away, err := r.stillAway(ctx, members); away || err != nil {
			return err
		}
	}
}

// stillAway catches a fence that was taken down, or a pod that got past it,
// while the layers below were asked.
func (r *run) stillAway(ctx context.Context, members []*member) (bool, error) {
	for _, m := range members {
		if r.method != ByFence {
			break
		}
		live, err := r.client.journals.FenceLive(ctx, m.journal)
		if err != nil {
			return false, err
		}
		if !live {
			return false, fmt.Errorf("the fence of %s was taken down while its pods were being stopped", m.key)
		}
	}
	for _, group := range byNamespace(members) {
		pods, err := r.workloads(group[0]).Pods(ctx)
		if err != nil || len(podHolders(group, pods)) > 0 {
			return false, err
		}
	}
	return true, nil
}

func podHolders(members []*member, pods []*corev1.Pod) []string {
	var holders []string
	for _, m := range members {
		for _, pod := range workload.Using(pods, m.journal.Name) {
			holder := fmt.Sprintf("pod %s still uses %s", pod.Name, m.key)
			if pod.Spec.NodeName != "" {
				holder += " on node " + pod.Spec.NodeName
			}
			holders = append(holders, holder)
		}
	}
	return holders
}

func (r *run) awaitDetached(ctx context.Context, members []*member, holders *[]string) error {
	claims := map[string]string{}
	for _, m := range members {
		claims[m.pv.Name] = m.key
	}
	api := r.client.kube.StorageV1().VolumeAttachments()
	return kubewatch.Until(ctx, api, metav1.ListOptions{}, func(attachments []*storagev1.VolumeAttachment) (bool, error) {
		*holders = nil
		for _, attachment := range attachments {
			pv := attachment.Spec.Source.PersistentVolumeName
			if pv == nil || claims[*pv] == "" {
				continue
			}
			holder := fmt.Sprintf("VolumeAttachment %s still attaches %s to node %s", attachment.Name, claims[*pv], attachment.Spec.NodeName)
			if failure := attachment.Status.DetachError; failure != nil {
				holder += " (" + failure.Message + ")"
			}
			*holders = append(*holders, holder)
		}
		return len(*holders) == 0, nil
	})
}

// vmHolders reads the config of every VM that could have one of the disks. A
// stopped VM counts too, since it would open the disk when it starts.
func (r *run) vmHolders(ctx context.Context, members []*member) ([]string, error) {
	guests, err := r.client.proxmox.Guests(ctx)
	if err != nil {
		return nil, err
	}
	found := make([][]string, len(guests))
	var reads errgroup.Group
	reads.SetLimit(vmReadsAtOnce)
	for i, guest := range guests {
		near := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return !m.handle.Shared() && m.handle.Zone != guest.Host })
		if guest.Container || len(near) == 0 {
			continue
		}
		reads.Go(func() error {
			vm, err := r.client.proxmox.VM(ctx, guest.Ref())
			switch {
			case errors.Is(err, proxmox.ErrNotFound):
				return nil
			case errors.Is(err, proxmox.ErrNotVisible) || errors.Is(err, proxmox.ErrUnreachable):
				found[i] = []string{fmt.Sprintf("VM %d on %s may have the disk, since it cannot be read (%v)", guest.VMID, guest.Host, err)}
				return nil
			case err != nil:
				return err
			}
			for _, m := range near {
				slot, ok := vm.SlotOf(proxmox.VolumeID(m.handle.VolumeID()))
				if !ok {
					continue
				}
				advice := "see kubectl pve doctor"
				if strings.HasPrefix(slot, "unused") {
					advice = fmt.Sprintf("removing it through Proxmox can erase the disk, so take that line out of /etc/pve/qemu-server/%d.conf by hand", guest.VMID)
				}
				found[i] = append(found[i], fmt.Sprintf("VM %d (%s) on %s still lists the disk of %s as %s (%s)", guest.VMID, vm.Name, guest.Host, m.key, slot, advice))
			}
			return nil
		})
	}
	err = reads.Wait()
	return slices.Concat(found...), err
}

func hostHolders(ctx context.Context, members []*member) ([]string, error) {
	reports, err := inspect(ctx, members)
	var holders []string
	for _, m := range members {
		if holder := reports[m.pool].Volumes[m.handle.Disk].Holder; holder != "" {
			holders = append(holders, fmt.Sprintf("host %s has the disk of %s open: %s", m.pool.host, m.key, holder))
		}
	}
	return holders, err
}
