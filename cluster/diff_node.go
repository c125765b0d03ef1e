package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/talos"
)

// nodeDiff is how a node differs from the file. Kubernetes versions are left
// out of it: they move for the whole cluster, in an order of their own.
type nodeDiff struct {
	// replace says why the VM must be made again, or is empty.
	replace string

	vm      vmDiff
	upgrade bool
	// config is what the node should run, and changes how that differs.
	config  talos.Config
	changes talos.ConfigDiff
	// unseen is set when the node's config cannot be read, but is known not to be the file's.
	unseen bool
	// unconfirmed is set when no run has seen the node healthy with the config that it has.
	unconfirmed bool
	// final is the config once Kubernetes is at the file's version too.
	final talos.Config

	// fields lists all of it, and the Node's labels and taints.
	fields []change.Field
}

func (d nodeDiff) reboots() bool { return d.vm.powerCycle || d.upgrade || d.changes.Reboot }

func (c *clients) diffNode(n *node) (d nodeDiff, err error) {
	if d.final, err = c.machineConfig(n, talos.KubernetesVersions{}); err != nil || n.vm == nil {
		return d, err
	}
	if d.replace = replaceReason(n); d.replace != "" {
		return d, nil
	}
	if d.vm, err = c.diffVM(n); err != nil {
		return d, err
	}
	d.fields = slices.Clone(d.vm.fields)
	d.config = d.final
	if n.talos.State == talos.Configured {
		err = c.diffTalos(n, &d)
	} else {
		d.unseen = n.vm.marker.Config != digest(d.final.Bytes())
	}
	if n.kube != nil {
		d.fields = append(d.fields, c.marks(n).Diff(n.kube)...)
	}
	if kube.Cordoned(n.kube) {
		d.fields = append(d.fields, change.Field{Path: "cordon", From: "left by an apply that was cut short"})
	}
	return d, err
}

func (c *clients) diffTalos(n *node, d *nodeDiff) (err error) {
	have, want := n.talos.Image, nodeconfig.Image(c.file)
	if have.Version != want.Version {
		d.fields = append(d.fields, change.Field{Path: "talos.version", From: have.Version, To: want.Version})
	}
	if have.Schematic != want.Schematic && c.file.Talos.Installer == "" {
		d.fields = append(d.fields, change.Field{Path: "talos.schematic", From: have.Schematic, To: want.Schematic})
	}
	d.upgrade = !c.runsImage(n)
	d.unconfirmed = n.vm.marker.Config != digest(n.talos.Config.Bytes())

	if running := n.talos.Config.Kubernetes(); running != d.final.Kubernetes() {
		if d.config, err = c.machineConfig(n, running); err != nil {
			return err
		}
	}
	if d.changes, err = talos.Diff(n.talos.Config, d.config); err != nil {
		return fmt.Errorf("comparing the machine config of %s: %w", n.name(), err)
	}
	drift := n.vm.marker.Config == digest(d.config.Bytes())
	for _, field := range d.changes.Changes {
		d.fields = append(d.fields, change.Field{Path: field.Path, From: field.From, To: field.To, Drift: drift})
	}
	return nil
}

// runsImage reports whether a node runs the file's Talos. Of an installer of
// the user's own, only the version is known.
func (c *Cluster) runsImage(n *node) bool {
	have, want := n.talos.Image, nodeconfig.Image(c.file)
	return have.Version == want.Version && (have.Schematic == want.Schematic || c.file.Talos.Installer != "")
}

func replaceReason(n *node) string {
	m := n.vm.marker
	boot, _ := n.vm.Disk(diskSlot(0))
	switch storage := n.want.Disks[0].Storage; {
	case m.Stage == marker.Leaving:
		return "its removal was cut short"
	case m.Node != n.want.Name:
		return "its name changes to " + n.want.Name
	case m.ControlPlane != (n.want.Role == spec.ControlPlane):
		return "its role changes to " + string(n.want.Role)
	case m.BootStorage != storage && boot.Volume.Storage() != storage:
		return "its boot disk moves to " + storage
	}
	return ""
}

// diffNodes compares each node that the file has.
func (p *planner) diffNodes(ctx context.Context) (map[*node]nodeDiff, error) {
	diffs := map[*node]nodeDiff{}
	failures := map[*node]error{}
	var mu sync.Mutex
	wanted := filter(p.nodes, func(n *node) bool { return n.want != nil })
	err := each(ctx, wanted, func(ctx context.Context, n *node) error {
		d, err := p.diffNode(placed(n))
		if err == nil {
			err = p.askNode(ctx, n, &d)
		}
		mu.Lock()
		defer mu.Unlock()
		diffs[n], failures[n] = d, err
		return ctx.Err()
	})
	var failedPools []string
	for _, n := range wanted {
		// The rest of a pool would only say the same.
		if failures[n] != nil && !slices.Contains(failedPools, n.id.pool) {
			failedPools = append(failedPools, n.id.pool)
			p.add(failures[n])
		}
	}
	return diffs, err
}

// askNode has a node check its new config, since only it knows for sure
// whether the config suits its hardware and takes a reboot.
func (c *clients) askNode(ctx context.Context, n *node, d *nodeDiff) error {
	if len(d.changes.Changes) == 0 || d.upgrade {
		return nil
	}
	result, err := c.talos.Apply(ctx, n.target(), d.config, talos.ApplyOptions{Mode: talos.ApplyAuto, DryRun: true})
	if errors.Is(err, talos.ErrInvalidConfig) {
		return err
	}
	d.changes.Reboot = d.changes.Reboot || err == nil && result.Reboot
	return nil
}
