package nodeops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox"
)

// isRetryable reports whether a change may succeed, or turn out to be made, if the
// VM is read and the change is tried again.
func isRetryable(err error) bool {
	return errors.Is(err, proxmox.ErrConflict) || errors.Is(err, proxmox.ErrLocked) || errors.Is(err, proxmox.ErrUncertain)
}

// with proves that a node's VM is still the node's, and then calls do. It
// does both again for as long as the error is retryable.
func (o VMs) with(ctx context.Context, n *state.Node, extra time.Duration, do func(context.Context) error) error {
	timeout := o.File.Timeouts.Task.Std() + extra
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return wait.For(ctx, timeout, n.VM.String()+" to take a change", func(context.Context) error {
		v, err := o.Reread(limited, n.VM)
		if err == nil {
			n.VM, n.Host = v, v.Ref.Host
			err = do(limited)
		}
		if err != nil && !isRetryable(err) {
			return wait.Final(err)
		}
		return err
	})
}

// reread reads whether a VM runs before it reads its config, so that a VM
// that another run starts in between is not taken for one that runs unprepared.
func (o VMs) reread(ctx context.Context, n *state.Node) error {
	return o.with(ctx, n, 0, func(ctx context.Context) error {
		state, err := o.PVE.VMState(ctx, n.VM.Ref)
		if err != nil {
			return err
		}
		n.Running = state == proxmox.Running
		v, err := o.Reread(ctx, n.VM)
		if err == nil {
			n.VM = v
		}
		return err
	})
}

// EditMarker changes a VM's marker, and any options with it, in one write.
func (o VMs) EditMarker(ctx context.Context, n *state.Node, change func(*marker.Marker, proxmox.VMOptions) error) error {
	return o.with(ctx, n, 0, func(ctx context.Context) error {
		m, set := n.VM.Marker, proxmox.VMOptions{}
		if err := change(&m, set); err != nil {
			return err
		}
		return o.write(ctx, n, m, n.VM.Notes, set)
	})
}

func (o VMs) write(ctx context.Context, n *state.Node, m marker.Marker, notes string, set proxmox.VMOptions) error {
	if description := m.Describe(notes); description != n.VM.Marker.Describe(n.VM.Notes) {
		set["description"] = description
	}
	if len(set) == 0 {
		return nil
	}
	if err := o.PVE.UpdateVM(ctx, n.VM.Ref, proxmox.UpdateOptions{Set: set, Digest: n.VM.Digest}); err != nil {
		return err
	}
	v, err := o.Reread(ctx, n.VM)
	if err == nil {
		n.VM = v
	}
	return err
}

// reconcile gives a VM the file's settings, disks and cidata.
func (o VMs) reconcile(ctx context.Context, n *state.Node) error {
	before := state.Media(n.VM.VM, state.CidataSlot)
	err := o.with(ctx, n, 0, func(ctx context.Context) error {
		if n.At(marker.Discarded) || n.At(marker.Leaving) {
			return fmt.Errorf("another run is removing %s: %w", n.VM, change.ErrStalePlan)
		}
		if err := o.joinResourcePool(ctx, n); err != nil {
			return err
		}
		d, err := o.Want.DiffVM(n)
		if err != nil {
			return err
		}
		for _, slot := range slices.Sorted(maps.Keys(d.Grow)) {
			if err := o.PVE.ResizeDisk(ctx, n.VM.Ref, slot, d.Grow[slot]); err != nil {
				return err
			}
		}
		if len(d.Grow) > 0 {
			return proxmox.ErrConflict // growing changed the digest
		}
		if d.Cidata.Volume != "" {
			if err := o.uploadCidata(ctx, n, d); err != nil {
				return err
			}
		}
		if image := o.Want.BootImage(n.Want); n.At(marker.New) && !n.Running && state.Media(n.VM.VM, state.ImageSlot) != image {
			d.Set[state.ImageSlot] = state.InDrive(image)
		}
		return o.write(ctx, n, d.Marker, d.Notes, d.Set)
	})
	if err != nil || before == state.Media(n.VM.VM, state.CidataSlot) {
		return err
	}
	return o.deleteCidata(ctx, state.HostedCidata{Cidata: state.Cidata{Volume: before}, Host: n.Host})
}

// joinResourcePool moves a VM to the file's pool. A VM of this run was made in it.
func (o VMs) joinResourcePool(ctx context.Context, n *state.Node) error {
	pool := n.Want.ResourcePool
	if pool == "" || pool == n.ResourcePool {
		return nil
	}
	guest, err := o.PVE.FindGuest(ctx, n.VMID())
	if err == nil && guest.Pool != pool {
		err = o.PVE.MoveToPool(ctx, n.VMID(), pool)
	}
	if err == nil {
		n.ResourcePool = pool
	}
	return err
}

// validate has Proxmox validate a VM's new options while the VM still runs. It checks
// their names, values and privileges before the digest, so a wrong one makes a dry run.
func (o VMs) validate(ctx context.Context, n *state.Node, d state.VMDiff) error {
	set := maps.Clone(d.Set)
	delete(set, state.CidataSlot) // its ISO is not there yet
	if !d.PowerCycle || !n.Running || len(set) == 0 {
		return nil
	}
	ctx, cancel := o.taskContext(ctx)
	defer cancel()
	if err := o.PVE.UpdateVM(ctx, n.VM.Ref, proxmox.UpdateOptions{Set: set, Digest: "dry-run"}); !isRetryable(err) {
		return err
	}
	return nil
}

func (o VMs) uploadCidata(ctx context.Context, n *state.Node, d state.VMDiff) error {
	iso, err := d.Nocloud.ISO()
	if err != nil {
		return err
	}
	_, err = o.PVE.UploadISO(ctx, n.Host, d.Cidata.Volume.Storage(), path.Base(d.Cidata.Volume.Name()), iso)
	n.CidataLost = n.CidataLost && err != nil
	return err
}

// deleteCidata removes an ISO unless a VM has it in a drive, as a clone of its
// node does: that VM would no longer start.
func (o VMs) deleteCidata(ctx context.Context, iso state.HostedCidata) error {
	if _, ours := o.Want.ParseCidata(iso.Volume); !ours || state.UsesMedia(o.Seen.Foreign, iso.Volume) {
		return nil
	}
	ctx, cancel := o.taskContext(ctx)
	defer cancel()
	if err := o.PVE.DeleteVolume(ctx, iso.Host, iso.Volume); !errors.Is(err, proxmox.ErrNotFound) {
		return err
	}
	return nil
}

// Delete deletes a stopped VM, and then its cidata.
func (o VMs) Delete(ctx context.Context, n *state.Node) error {
	o.report(n, StepDelete, "deleting %s", n.VM)
	err := o.with(ctx, n, 0, func(ctx context.Context) error {
		if err := guard.Deletable(n.VM); err != nil {
			return err
		}
		return o.PVE.DeleteVM(ctx, n.VM.Ref)
	})
	// A disk that is left has been reported as a warning.
	if err != nil && !errors.Is(err, proxmox.ErrDiskLeft) && !errors.Is(err, observe.ErrGone) && !errors.Is(err, proxmox.ErrNotFound) {
		return err
	}
	return o.deleteCidata(ctx, state.HostedCidata{Cidata: state.Cidata{Volume: state.Media(n.VM.VM, state.CidataSlot)}, Host: n.Host})
}

// forgetConfig keeps a config that a run sent, and never saw healthy, from
// being shown as a change by hand, or from going without the install that it needs.
func (o VMs) forgetConfig(ctx context.Context, n *state.Node, reinstall bool) error {
	return o.EditMarker(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
		m.Config, m.Reinstall = "", m.Reinstall || reinstall
		return nil
	})
}

func (o VMs) recordConfig(ctx context.Context, n *state.Node) error {
	return o.EditMarker(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
		m.Endpoint, m.Addresses = o.File.Kubernetes.Endpoint.URL(), o.Want.ClaimedAddresses(n.Want)
		return o.Want.Confirm(n, m)
	})
}

// DeleteUnusedCidata deletes an ISO that no VM used when it was planned. Another
// run may have given its VMID to a new node since.
func (o VMs) DeleteUnusedCidata(ctx context.Context, iso state.HostedCidata) error {
	return o.do(change.Image, iso.String(), "deleted", func() error {
		guest, err := o.PVE.FindGuest(ctx, iso.VMID)
		if err == nil && !guest.Container {
			var read *proxmox.VM
			if read, err = o.PVE.VM(ctx, guest.Ref()); err == nil && state.Media(read, state.CidataSlot) == iso.Volume {
				return nil
			}
		}
		if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return err
		}
		return o.deleteCidata(ctx, iso)
	})
}
