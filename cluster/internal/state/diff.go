package state

import (
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// Diff is how a node differs from the file. Kubernetes versions are left
// out of it: they move for the whole cluster, in an order of their own.
type Diff struct {
	// Replace says why the VM must be made again, or is empty.
	Replace string

	// NeedsNewVM names what the file has changed, and an adopted node cannot take from it.
	NeedsNewVM string
	VM         VMDiff
	Upgrade    bool
	// BeforeUpgrade is a config for the running Talos, if the new one cannot be pulled without it.
	BeforeUpgrade talos.Config
	// Reinstall is set if the node must install Talos again, once it has its config.
	Reinstall bool
	// Config is what the node should run, and changes how that differs.
	Config  talos.Config
	Changes talos.ConfigDiff
	// Unseen is set when the node's config cannot be read, but is known not to be the file's.
	Unseen bool
	// Unconfirmed is set when no run has seen the node healthy with the config that it has.
	Unconfirmed bool
	// Final is the config once Kubernetes is at the file's version too.
	Final talos.Config

	// Fields lists all of it, and the Node's labels and taints.
	Fields []change.Field
}

// Reboots reports whether making the changes takes the node down.
func (d Diff) Reboots() bool { return d.VM.PowerCycle || d.Upgrade || d.Reinstall || d.Changes.Reboot }

// VMDiff is how a VM differs from the file.
type VMDiff struct {
	Fields   []change.Field
	Warnings []string

	Set   proxmox.VMOptions
	Grow  map[string]int64
	Notes string
	// Marker is the VM's marker once the rest is applied.
	Marker marker.Marker
	// Cidata is zero unless a new ISO is needed.
	Cidata  Cidata
	Nocloud talos.Nocloud
	// PowerCycle is set when a running VM must be stopped and started. A reboot
	// from inside the guest leaves Proxmox's pending changes pending.
	PowerCycle bool
	// Repairs is set when an adopted VM must get options before it boots again.
	Repairs bool
}
