package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Pause is a VM that stands still while the volumes of one of its pods are
// snapshotted.
type Pause struct {
	Host string `json:"host"`
	VMID int    `json:"vmid"`
	// Name is the VM's.
	Name string `json:"name"`
	// Claims are given as namespace/name.
	Claims []string `json:"claims"`
	// Seconds is the longest that the pause can have lasted. A plan has none.
	Seconds float64 `json:"seconds,omitempty"`
}

// String names the VM, as in "VM 104 (lab-worker-1)".
func (p Pause) String() string { return fmt.Sprintf("VM %d (%s)", p.VMID, p.Name) }

// group is volumes that need snapshots of one instant: those of one pod, and of
// every pod that shares one of them.
type group struct {
	volumes []*volume
	// mounted has the volumes of pods that run.
	mounted map[*volume]bool

	// host takes the snapshots.
	host string
	// open has the volumes that may be written meanwhile. The host checks that the others are closed.
	open map[*volume]bool
	// pause is nil if no VM needs one.
	pause *Pause
	// err says why one instant cannot be had.
	err error
}

// groups finds the volumes that pods tie together, and how each group can be
// snapshotted. A volume that stands alone is in none.
func (c *Client) groups(ctx context.Context, namespace string, volumes []*volume) ([]*group, error) {
	if len(volumes) < 2 {
		return nil, nil
	}
	pods, err := c.workloads(namespace).Pods(ctx)
	if err != nil {
		return nil, err
	}
	groups := groupByPod(pods, volumes)
	var pausable []*volume
	for _, g := range groups {
		if !g.atomic() {
			pausable = append(pausable, g.volumes...)
		}
	}
	vms, err := c.vmsNear(ctx, pausable)
	for _, g := range groups {
		if g.err = g.choose(vms); err != nil && !g.atomic() {
			g.err = fmt.Errorf("cannot tell which VM has the volumes: %w", err)
		}
	}
	return groups, nil
}

// groupByPod keeps the order of volumes, within each group and among them.
func groupByPod(pods []*corev1.Pod, volumes []*volume) []*group {
	index := map[string]int{}
	// Volumes of one group have the same leader.
	leader := make([]int, len(volumes))
	for i, v := range volumes {
		index[v.key], leader[i] = i, i
	}
	leaderOf := func(i int) int {
		for leader[i] != i {
			i = leader[i]
		}
		return i
	}
	mounted := map[*volume]bool{}
	for _, pod := range pods {
		first := -1
		for _, claim := range liveClaims(pod) {
			i, chosen := index[key(pod.Namespace, claim)]
			if !chosen {
				continue
			}
			if first < 0 {
				first = i
			}
			leader[leaderOf(i)] = leaderOf(first)
			mounted[volumes[i]] = mounted[volumes[i]] || pod.Status.Phase == corev1.PodRunning
		}
	}
	var groups []*group
	byLeader := map[int]*group{}
	for i, v := range volumes {
		g := byLeader[leaderOf(i)]
		if g == nil {
			g = &group{mounted: mounted, open: map[*volume]bool{}}
			byLeader[leaderOf(i)], groups = g, append(groups, g)
		}
		g.volumes = append(g.volumes, v)
	}
	return slices.DeleteFunc(groups, func(g *group) bool { return len(g.volumes) == 1 })
}

// liveClaims returns the claims of a pod that has not ended, ephemeral ones too.
func liveClaims(pod *corev1.Pod) (claims []string) {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			claims = append(claims, pod.Name+"-"+v.Name)
		}
	}
	return claims
}

// atomic reports whether one command of one storage can snapshot the group.
func (g *group) atomic() bool {
	first := g.volumes[0].store
	return first.ops.Atomic() && !slices.ContainsFunc(g.volumes, func(v *volume) bool { return v.store != first })
}

// nodeVM is a VM with its config.
type nodeVM struct {
	proxmox.Guest
	config *proxmox.VM
}

// vmsNear reads every VM that could have one of the volumes, but for those that
// cannot be seen or reached.
func (c *Client) vmsNear(ctx context.Context, volumes []*volume) ([]nodeVM, error) {
	if len(volumes) == 0 {
		return nil, nil
	}
	guests, err := c.proxmox.Guests(ctx)
	if err != nil {
		return nil, err
	}
	vms := make([]nodeVM, len(guests))
	var reads errgroup.Group
	reads.SetLimit(8)
	for i, guest := range guests {
		near := func(v *volume) bool { return v.handle.Shared() || v.handle.Zone == guest.Host }
		if guest.Container || guest.Template || !slices.ContainsFunc(volumes, near) {
			continue
		}
		reads.Go(func() error {
			config, err := c.proxmox.VM(ctx, guest.Ref())
			if errors.Is(err, proxmox.ErrNotFound) || errors.Is(err, proxmox.ErrNotVisible) || errors.Is(err, proxmox.ErrUnreachable) {
				return nil
			}
			vms[i] = nodeVM{guest, config}
			return err
		})
	}
	err = reads.Wait()
	return slices.DeleteFunc(vms, func(vm nodeVM) bool { return vm.config == nil }), err
}

func (vm nodeVM) has(v *volume) bool {
	return (v.handle.Shared() || v.handle.Zone == vm.Host) && slices.ContainsFunc(vm.config.Disks, func(d proxmox.Disk) bool {
		return d.Volume == proxmox.VolumeID(v.handle.VolumeID()) && !strings.HasPrefix(d.Slot, "unused")
	})
}

// choose decides which host takes the group's snapshots, and which VM it pauses.
func (g *group) choose(vms []nodeVM) error {
	if g.atomic() {
		g.host = g.volumes[0].store.host
		for _, v := range g.volumes {
			g.open[v] = true
		}
		return nil
	}
	var writer nodeVM
	for _, v := range g.volumes {
		seen := false
		for _, vm := range vms {
			if !vm.has(v) {
				continue
			}
			if seen = true; vm.State == proxmox.Stopped {
				continue
			}
			if writer.VMID != 0 && writer.VMID != vm.VMID {
				return fmt.Errorf("%w: they are attached to both VM %d and VM %d", storage.ErrNeedsQuiesce, writer.VMID, vm.VMID)
			}
			writer, g.open[v] = vm, true
		}
		if !seen && (g.mounted[v] || v.store.report.Volumes[v.handle.Disk].Holder != "") {
			return fmt.Errorf("%w: %s is in use, but by no VM that can be read; the token needs VM.Audit on /vms", storage.ErrNeedsQuiesce, v.key)
		}
	}
	g.host = writer.Host
	for _, v := range g.volumes {
		if g.host = cmp.Or(g.host, v.handle.Zone); !v.handle.Shared() && v.handle.Zone != g.host {
			return fmt.Errorf("%w: they are on both %s and %s", storage.ErrNeedsQuiesce, g.host, v.handle.Zone)
		}
	}
	g.host = cmp.Or(g.host, g.volumes[0].store.host)
	if len(g.open) < 2 {
		return nil
	}
	// Proxmox lets a VM be paused during a backup, and under no other lock.
	if writer.Lock != "" && writer.Lock != "backup" {
		return fmt.Errorf("%w: VM %d is locked (%s), and cannot be paused", storage.ErrNeedsQuiesce, writer.VMID, writer.Lock)
	}
	g.pause = &Pause{Host: writer.Host, VMID: writer.VMID, Name: writer.config.Name, Claims: keysOf(g.volumes)}
	return nil
}

// wrap names the group in an error.
func (g *group) wrap(err error) error {
	return fmt.Errorf("claims %s, which are mounted together: %w", strings.Join(keysOf(g.volumes), ", "), err)
}
