package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// passing reports whether a change may succeed, or turn out to be made, if the
// VM is read and the change is tried again.
func passing(err error) bool {
	return errors.Is(err, proxmox.ErrConflict) || errors.Is(err, proxmox.ErrLocked) || errors.Is(err, proxmox.ErrUncertain)
}

// withVM proves that a node's VM is still the node's, and then calls do. It
// does both again for as long as the failure is a passing one.
func (r *run) withVM(ctx context.Context, n *node, extra time.Duration, do func(context.Context) error) error {
	timeout := r.file.Timeouts.Task.Std() + extra
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return wait.For(ctx, timeout, n.vm.String()+" to take a change", func(context.Context) error {
		v, err := r.reread(limited, n.vm)
		if err == nil {
			n.vm, n.host = v, v.Ref.Host
			err = do(limited)
		}
		if err != nil && !passing(err) {
			return wait.Final(err)
		}
		return err
	})
}

// refreshVM reads whether a VM runs before it reads its config, so that a VM
// that another run starts in between is not taken for one that runs unprepared.
func (r *run) refreshVM(ctx context.Context, n *node) error {
	return r.withVM(ctx, n, 0, func(ctx context.Context) error {
		state, err := r.pve.VMState(ctx, n.vm.Ref)
		if err != nil {
			return err
		}
		n.running = state == proxmox.Running
		v, err := r.reread(ctx, n.vm)
		if err == nil {
			n.vm = v
		}
		return err
	})
}

// edit changes a VM's marker, and any options with it, in one write.
func (r *run) edit(ctx context.Context, n *node, change func(*marker.Marker, proxmox.VMOptions) error) error {
	return r.withVM(ctx, n, 0, func(ctx context.Context) error {
		m, set := n.vm.marker, proxmox.VMOptions{}
		if err := change(&m, set); err != nil {
			return err
		}
		return r.write(ctx, n, m, n.vm.notes, set)
	})
}

func (r *run) write(ctx context.Context, n *node, m marker.Marker, notes string, set proxmox.VMOptions) error {
	if description := m.Describe(notes); description != n.vm.marker.Describe(n.vm.notes) {
		set["description"] = description
	}
	if len(set) == 0 {
		return nil
	}
	if err := r.pve.UpdateVM(ctx, n.vm.Ref, proxmox.UpdateOptions{Set: set, Digest: n.vm.Digest}); err != nil {
		return err
	}
	v, err := r.reread(ctx, n.vm)
	if err == nil {
		n.vm = v
	}
	return err
}

// reconcileVM gives a VM the file's settings, disks and cidata.
func (r *run) reconcileVM(ctx context.Context, n *node) error {
	before := media(n.vm.VM, cidataSlot)
	err := r.withVM(ctx, n, 0, func(ctx context.Context) error {
		if n.at(marker.Discarded) || n.at(marker.Leaving) {
			return fmt.Errorf("another run is removing %s: %w", n.vm, ErrStalePlan)
		}
		d, err := r.diffVM(n)
		if err != nil {
			return err
		}
		for _, slot := range slices.Sorted(maps.Keys(d.grow)) {
			if err := r.pve.ResizeDisk(ctx, n.vm.Ref, slot, d.grow[slot]); err != nil {
				return err
			}
		}
		if len(d.grow) > 0 {
			return proxmox.ErrConflict // growing changed the digest
		}
		if d.cidata.volume != "" {
			if err := r.uploadCidata(ctx, n, d); err != nil {
				return err
			}
		}
		if image := r.bootImage(); n.at(marker.New) && !n.running && media(n.vm.VM, imageSlot) != image {
			d.set[imageSlot] = inDrive(image)
		}
		return r.write(ctx, n, d.marker, d.notes, d.set)
	})
	if err != nil || before == media(n.vm.VM, cidataSlot) {
		return err
	}
	return r.deleteCidata(ctx, hostedCidata{cidata{volume: before}, n.host})
}

// rehearse has Proxmox judge a VM's new options while the VM still runs. It checks
// their names, values and privileges before the digest, so a wrong one makes a dry run.
func (r *run) rehearse(ctx context.Context, n *node, d vmDiff) error {
	set := maps.Clone(d.set)
	delete(set, cidataSlot) // its ISO is not there yet
	if !d.powerCycle || !n.running || len(set) == 0 {
		return nil
	}
	ctx, cancel := r.taskContext(ctx)
	defer cancel()
	if err := r.pve.UpdateVM(ctx, n.vm.Ref, proxmox.UpdateOptions{Set: set, Digest: "dry-run"}); !passing(err) {
		return err
	}
	return nil
}

func (r *run) uploadCidata(ctx context.Context, n *node, d vmDiff) error {
	iso, err := d.nocloud.ISO()
	if err != nil {
		return err
	}
	_, err = r.pve.UploadISO(ctx, n.host, d.cidata.volume.Storage(), path.Base(d.cidata.volume.Name()), iso)
	n.cidataLost = n.cidataLost && err != nil
	return err
}

// powerOn brings a stopped VM in line with the file, and starts it.
func (r *run) powerOn(ctx context.Context, n *node) error {
	if err := r.reconcileVM(ctx, n); err != nil {
		return err
	}
	r.report(n, "starting %s", n.vm)
	err := r.withVM(ctx, n, 0, func(ctx context.Context) error { return r.pve.StartVM(ctx, n.vm.Ref) })
	n.running = err == nil
	return err
}

// powerOff shuts a VM down, and stops it if it takes too long.
func (r *run) powerOff(ctx context.Context, n *node) error {
	if n.running {
		r.report(n, "shutting down %s", n.vm)
	}
	grace := r.file.Timeouts.Shutdown.Std()
	err := r.withVM(ctx, n, grace, func(ctx context.Context) error {
		if err := r.stopped(ctx, n); !errors.Is(err, errRunning) {
			return err
		}
		// A node that never came up has nothing to save, and may ignore the button.
		if n.at(marker.New) && !isConfigured(n) && !r.seen.bootstrapped() {
			return r.pve.StopVM(ctx, n.vm.Ref)
		}
		// Asked through Proxmox, Talos drains first, and could still have volumes mounted when the grace ends.
		if !isConfigured(n) || r.talos.Shutdown(ctx, n.target()) != nil {
			return r.pve.ShutdownVM(ctx, n.vm.Ref, grace)
		}
		if wait.For(ctx, grace, "it to power off", func(ctx context.Context) error { return r.stopped(ctx, n) }) == nil {
			return nil
		}
		r.onEvent.Report(n.name(), progress.Warning, "it has not shut down in %s, so its VM is stopped", grace)
		return r.pve.StopVM(ctx, n.vm.Ref)
	})
	if err == nil {
		n.running, n.talos = false, talos.Status{State: talos.Unreachable, Reason: "its VM is stopped"}
	}
	return err
}

var errRunning = errors.New("the VM runs")

func (r *run) stopped(ctx context.Context, n *node) error {
	state, err := r.pve.VMState(ctx, n.vm.Ref)
	if err == nil && state != proxmox.Stopped {
		return errRunning
	}
	return err
}

// deletable returns an error if deleting a VM would erase a disk that kubepve did not make.
func deletable(v *vm) error {
	if v.Protected {
		return fmt.Errorf("%s (%s) is protected in Proxmox: turn its protection off to remove it", v, v.marker.Node)
	}
	for _, disk := range slices.Concat(v.Disks, v.Next().Disks) {
		ours := v.marker.Settings[disk.Slot] != "" && !strings.Contains(disk.Volume.Name(), "-pvc-")
		if !disk.CDROM && disk.Volume.Owner() == v.Ref.VMID && !ours {
			return fmt.Errorf("deleting %s (%s) would erase %s in its slot %s, which kubepve did not make: give that disk to another VM, or remove it",
				v, v.marker.Node, disk.Volume, disk.Slot)
		}
	}
	return nil
}

// claimDisks lists the volumes in the CSI driver's slots.
func claimDisks(v *vm) (volumes []string) {
	for _, disk := range v.Disks {
		if _, driver := csi.ParseSlot(disk.Slot); driver {
			volumes = append(volumes, string(disk.Volume))
		}
	}
	return volumes
}

// deleteVM deletes a stopped VM, and then its cidata.
func (r *run) deleteVM(ctx context.Context, n *node) error {
	r.report(n, "deleting %s", n.vm)
	err := r.withVM(ctx, n, 0, func(ctx context.Context) error {
		if err := deletable(n.vm); err != nil {
			return err
		}
		return r.pve.DeleteVM(ctx, n.vm.Ref)
	})
	if err != nil && !errors.Is(err, errGone) && !errors.Is(err, proxmox.ErrNotFound) {
		return err
	}
	return r.deleteCidata(ctx, hostedCidata{cidata{volume: media(n.vm.VM, cidataSlot)}, n.host})
}
