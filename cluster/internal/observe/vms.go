package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/proxmox"
)

// ReadVMs reads the tagged VMs, or all of them, and sorts nothing yet.
func (c *Clients) ReadVMs(ctx context.Context, all bool) (*state.Guests, error) {
	guests, err := c.PVE.Guests(ctx)
	if err != nil {
		return nil, err
	}
	f := &state.Guests{All: guests}
	var mu sync.Mutex
	err = Each(ctx, guests, func(ctx context.Context, guest proxmox.Guest) error {
		tagged := slices.ContainsFunc(guest.Tags, func(tag string) bool { return strings.HasPrefix(tag, desired.TagPrefix) })
		if guest.Container || !all && !tagged && guest.Lock != "create" {
			return nil
		}
		read, err := c.PVE.VM(ctx, guest.Ref())
		mu.Lock()
		defer mu.Unlock()
		switch {
		case errors.Is(err, proxmox.ErrNotFound):
		case errors.Is(err, proxmox.ErrUnreachable), errors.Is(err, proxmox.ErrNotVisible):
			if slices.Contains(guest.Tags, c.Want.Tag()) {
				f.Unread = append(f.Unread, guest)
			} else {
				f.Silent = append(f.Silent, guest)
			}
		case err != nil:
			return err
		case read.Lock == "create" && read.Description == "":
			f.Creating = append(f.Creating, guest)
		default:
			f.Foreign = append(f.Foreign, read)
		}
		return nil
	})
	slices.SortFunc(f.Foreign, func(a, b *proxmox.VM) int { return a.Ref.VMID - b.Ref.VMID })
	slices.SortFunc(f.Unread, func(a, b proxmox.Guest) int { return a.VMID - b.VMID })
	return f, err
}

// ErrGone is the error for a VM that is proved to be no more, whether or not
// another VM has taken its VMID since.
var ErrGone = errors.New("the VM is gone")

// Reread proves again that a VM is the one that was observed, wherever it has
// been migrated to. Every call that could do harm comes right after it.
func (c *Clients) Reread(ctx context.Context, was *state.VM) (*state.VM, error) {
	read, err := c.PVE.VM(ctx, was.Ref)
	if errors.Is(err, proxmox.ErrNotVisible) {
		var guest proxmox.Guest
		if guest, err = c.PVE.FindGuest(ctx, was.Ref.VMID); err == nil {
			if guest.Container {
				return nil, fmt.Errorf("%s: %w", was, ErrGone)
			}
			read, err = c.PVE.VM(ctx, guest.Ref())
		}
	}
	if errors.Is(err, proxmox.ErrNotFound) || err == nil && !strings.EqualFold(read.UUID, was.UUID) {
		return nil, fmt.Errorf("%s: %w", was, ErrGone)
	}
	if err != nil {
		return nil, err
	}
	m, notes, err := marker.Parse(read.Description)
	if err == nil && (m.ClusterID != c.Want.ID || !state.Describes(m, read)) {
		err = errors.New("its marker has changed")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is left alone, because %w", was, err)
	}
	return &state.VM{VM: read, Marker: m, Notes: notes}, nil
}
