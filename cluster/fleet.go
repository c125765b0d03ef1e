package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/proxmox"
)

// tagPrefix starts the tag that says which VMs are worth reading. Tags are
// listed without lag, even for a host that is offline, but prove nothing.
const tagPrefix = "kubepve."

func (c *Cluster) tag() string { return tagPrefix + c.file.Name }

// vm is a VM whose marker proves that it is a node of this cluster.
type vm struct {
	*proxmox.VM
	marker marker.Marker
	// notes is the description without the marker.
	notes string
}

func (v *vm) id() nodeID { return nodeID{v.marker.Pool, v.marker.Index} }

func (v *vm) String() string { return fmt.Sprintf("VM %d on %s", v.Ref.VMID, v.Ref.Host) }

// fleet sorts the guests of a Proxmox cluster by whose they are.
type fleet struct {
	guests []proxmox.Guest
	ours   []*vm
	// foreign VMs were read, and are not nodes of this cluster.
	foreign []*proxmox.VM
	// unread guests carry this cluster's tag on a host that does not answer.
	unread []proxmox.Guest
	// silent guests are on such a host too, and have no such tag.
	silent []proxmox.Guest
	// creating guests have no config yet, so they could turn out to be anybody's.
	creating []proxmox.Guest
}

// readVMs reads the tagged VMs, or all of them, and sorts nothing yet.
func (c *clients) readVMs(ctx context.Context, all bool) (*fleet, error) {
	guests, err := c.pve.Guests(ctx)
	if err != nil {
		return nil, err
	}
	f := &fleet{guests: guests}
	var mu sync.Mutex
	err = each(ctx, guests, func(ctx context.Context, guest proxmox.Guest) error {
		tagged := slices.ContainsFunc(guest.Tags, func(tag string) bool { return strings.HasPrefix(tag, tagPrefix) })
		if guest.Container || !all && !tagged && guest.Lock != "create" {
			return nil
		}
		read, err := c.pve.VM(ctx, guest.Ref())
		mu.Lock()
		defer mu.Unlock()
		switch {
		case errors.Is(err, proxmox.ErrNotFound):
		case errors.Is(err, proxmox.ErrUnreachable), errors.Is(err, proxmox.ErrNotVisible):
			if slices.Contains(guest.Tags, c.tag()) {
				f.unread = append(f.unread, guest)
			} else {
				f.silent = append(f.silent, guest)
			}
		case err != nil:
			return err
		case read.Lock == "create" && read.Description == "":
			f.creating = append(f.creating, guest)
		default:
			f.foreign = append(f.foreign, read)
		}
		return nil
	})
	slices.SortFunc(f.foreign, func(a, b *proxmox.VM) int { return a.Ref.VMID - b.Ref.VMID })
	slices.SortFunc(f.unread, func(a, b proxmox.Guest) int { return a.VMID - b.VMID })
	return f, err
}

// claim moves the VMs that are provably this cluster's from foreign to ours,
// and records those that make it unsafe to go on.
func (c *clients) claim(f *fleet, found *findings) {
	f.foreign = slices.DeleteFunc(f.foreign, func(read *proxmox.VM) bool {
		m, notes, err := marker.Parse(read.Description)
		switch {
		case errors.Is(err, marker.ErrAbsent):
		case err != nil:
			if slices.Contains(read.Tags, c.tag()) {
				found.refuse("", "VM %d on %s cannot be told from a node: %v", read.Ref.VMID, read.Ref.Host, err)
			}
		case m.ClusterID != c.clusterID && m.Cluster != c.file.Name:
		case !describes(m, read):
			found.warn("VM %d on %s is somebody's copy of node %s, and is left alone", read.Ref.VMID, read.Ref.Host, m.Node)
		case c.clusterID == "":
			found.refuse("spec.secrets.file", "cluster %s exists (its ID is %s), but its secrets are not at %s: put that file back, since new secrets would not open its nodes",
				m.Cluster, m.ClusterID, c.secretsPath())
		case m.ClusterID != c.clusterID:
			found.refuse("spec.secrets.file", "%s holds the secrets of cluster ID %s, but cluster %s on this Proxmox has ID %s: use its own secrets file, or another name for a second cluster",
				c.secretsPath(), c.clusterID, m.Cluster, m.ClusterID)
		case m.Cluster != c.file.Name:
			found.refuse("metadata.name", "%s holds the secrets of cluster %s: a cluster cannot be renamed, and a second one needs secrets of its own", c.secretsPath(), m.Cluster)
		default:
			f.ours = append(f.ours, &vm{VM: read, marker: m, notes: notes})
			return true
		}
		return false
	})
}

// describes reports whether a marker was written for this very VM.
func describes(m marker.Marker, read *proxmox.VM) bool {
	return m.VMID == read.Ref.VMID && strings.EqualFold(m.UUID, read.UUID) && !read.Template
}

// errGone is the error for a VM that is proved to be no more, whether or not
// another VM has taken its VMID since.
var errGone = errors.New("the VM is gone")

func unlessGone(err error) error {
	if errors.Is(err, errGone) {
		return nil
	}
	return err
}

// reread proves again that a VM is the one that was observed, wherever it has
// been migrated to. Every call that could do harm comes right after it.
func (c *clients) reread(ctx context.Context, was *vm) (*vm, error) {
	read, err := c.pve.VM(ctx, was.Ref)
	if errors.Is(err, proxmox.ErrNotVisible) {
		var guest proxmox.Guest
		if guest, err = c.pve.FindGuest(ctx, was.Ref.VMID); err == nil {
			if guest.Container {
				return nil, fmt.Errorf("%s: %w", was, errGone)
			}
			read, err = c.pve.VM(ctx, guest.Ref())
		}
	}
	if errors.Is(err, proxmox.ErrNotFound) || err == nil && !strings.EqualFold(read.UUID, was.UUID) {
		return nil, fmt.Errorf("%s: %w", was, errGone)
	}
	if err != nil {
		return nil, err
	}
	m, notes, err := marker.Parse(read.Description)
	if err == nil && (m.ClusterID != c.clusterID || !describes(m, read)) {
		err = errors.New("its marker has changed")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is left alone, because %w", was, err)
	}
	return &vm{VM: read, marker: m, notes: notes}, nil
}
