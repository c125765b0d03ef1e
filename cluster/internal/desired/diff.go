package desired

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/talos"
)

// Diff compares a node with the file.
func (c *Cluster) Diff(n *state.Node) (d state.Diff, err error) {
	final, err := c.MachineConfig(n, talos.KubernetesVersions{})
	if err == nil {
		d, err = c.DiffWithoutTalos(n)
	}
	if d.Final = final; err != nil || n.VM == nil || d.Replace != "" {
		return d, err
	}
	d.Config = final
	if state.IsConfigured(n) {
		err = c.diffTalos(n, &d)
	} else {
		d.Unseen = n.VM.Marker.Config != Digest(final.Bytes())
	}
	if err == nil && n.Adopted() != nil {
		err = c.diffAdopted(n, &d)
	}
	return d, err
}

// DiffWithoutTalos compares a node's VM and its Node, and not what runs in the VM.
func (c *Cluster) DiffWithoutTalos(n *state.Node) (d state.Diff, err error) {
	if n.VM == nil {
		return d, nil
	}
	if d.Replace = replaceReason(n); d.Replace != "" {
		return d, nil
	}
	d.VM, err = c.DiffVM(n)
	d.Fields = slices.Clone(d.VM.Fields)
	if n.Kube != nil {
		d.Fields = append(d.Fields, c.Marks(n).Diff(n.Kube)...)
	}
	if kube.Cordoned(n.Kube) {
		d.Fields = append(d.Fields, change.Field{Path: "cordon", From: "left by an apply that was cut short"})
	}
	return d, err
}

func (c *Cluster) diffTalos(n *state.Node, d *state.Diff) (err error) {
	have, want := n.Talos.Image, nodeconfig.Image(n.Want.Talos)
	if have.Version != want.Version {
		d.Fields = append(d.Fields, change.Field{Path: "talos.version", From: have.Version, To: want.Version})
	}
	if have.Schematic != want.Schematic && n.Want.Talos.Installer == "" {
		d.Fields = append(d.Fields, schematicChange(n))
	}
	d.Upgrade = !c.RunsImage(n)
	d.Unconfirmed = n.VM.Marker.Config != Digest(n.Talos.Config.Bytes())

	// Most configs are equal, and then need no parsing.
	if running := n.Talos.Config; !bytes.Equal(running.Bytes(), d.Final.Bytes()) && running.Kubernetes() != d.Final.Kubernetes() {
		if d.Config, err = c.MachineConfig(n, running.Kubernetes()); err != nil {
			return err
		}
	}
	if d.Changes, err = talos.Diff(n.Talos.Config, d.Config); err != nil {
		return fmt.Errorf("comparing the machine config of %s: %w", n.Name(), err)
	}
	d.Reinstall = n.VM.Marker.Reinstall || d.Changes.NeedsInstall(len(n.Want.Talos.KernelArgs) > 0 || n.Want.Talos.Schematic != "")
	if d.Reinstall {
		d.Fields = append(d.Fields, change.Field{Path: "talos.install", To: "again, for its kernel arguments"})
	}
	if d.Upgrade && d.Changes.ChangesRegistries() {
		// If a patch needs the new version, the upgrade is tried without.
		early, _ := c.configFor(n, n.Talos.Image.Version, n.Talos.Config.Kubernetes())
		if changes, _ := talos.Diff(n.Talos.Config, early); !early.IsZero() && changes.ChangesRegistries() {
			d.BeforeUpgrade = early
		}
	}
	drift := n.VM.Marker.Config == Digest(d.Config.Bytes())
	for _, field := range d.Changes.Changes {
		d.Fields = append(d.Fields, change.Field{Path: field.Path, From: field.From, To: field.To, Drift: drift})
	}
	return nil
}

// RunsImage reports whether a node runs the file's Talos. Of an installer of
// the user's own, only the version is known.
func (c *Cluster) RunsImage(n *state.Node) bool {
	have, want := n.Talos.Image, nodeconfig.Image(n.Want.Talos)
	return have.Version == want.Version && (have.Schematic == want.Schematic || n.Want.Talos.Installer != "")
}

func replaceReason(n *state.Node) string {
	m := n.VM.Marker
	boot, _ := n.VM.Disk(n.VM.DiskSlot(0))
	switch storage := n.Want.Disks[0].Storage; {
	case m.Stage == marker.Leaving:
		return "its removal was cut short"
	case m.Node != n.Want.Name:
		return "its name changes to " + n.Want.Name
	case m.ControlPlane != (n.Want.Role == spec.ControlPlane):
		return "its role changes to " + string(n.Want.Role)
	case m.BootStorage != storage && boot.Volume.Storage() != storage:
		return "its boot disk moves to " + storage
	}
	return ""
}

// schematicChange says what differs in a node's image, in the file's terms where it has them.
func schematicChange(n *state.Node) change.Field {
	if own := n.Want.Talos.Schematic; own != "" {
		return change.Field{Path: "talos.schematic", From: n.Talos.Image.Schematic, To: own}
	}
	var extensions []string
	for _, name := range n.Want.Talos.Extensions {
		extensions = append(extensions, path.Base(name))
	}
	if from, to := state.List(n.Talos.Extensions), state.List(extensions); from != to {
		return change.Field{Path: "talos.extensions", From: from, To: to}
	}
	return change.Field{Path: "talos.kernelArgs", From: "others", To: cmp.Or(strings.Join(n.Want.Talos.KernelArgs, " "), "none")}
}
