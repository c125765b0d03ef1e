package observe

import (
	"context"
	"slices"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/extras"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
)

// ReadNeeds reads what it takes to make VMs for nodes, which the file has, and to
// change others: the rules for tags, the device mappings, and the old VMs' extras.
func (c *Clients) ReadNeeds(ctx context.Context, o *state.Cluster, made []*state.Node) error {
	var kinds []string
	tags := len(made) > 0
	for _, n := range lists.Filter(o.Nodes, func(n *state.Node) bool { return n.Want != nil }) {
		set := o.Diffs[n.ID].VM.Set
		if slices.Contains(made, n) {
			set = n.Want.VMOptions
		}
		tags = tags || set["tags"] != ""
		for _, device := range desired.Devices(set) {
			kinds = lists.AppendNew(kinds, device.Kind)
		}
	}
	if tags {
		rules, err := c.PVE.TagRules(ctx)
		if o.TagRules = &rules; err != nil {
			return err
		}
	}
	for _, kind := range kinds {
		mappings, err := c.PVE.Mappings(ctx, kind)
		if o.Mappings = append(o.Mappings, mappings...); err != nil {
			return err
		}
	}
	return Each(ctx, made, func(ctx context.Context, n *state.Node) (err error) {
		switch {
		case n.VM != nil && !n.At(marker.New):
			guest := o.All[slices.IndexFunc(o.All, func(g proxmox.Guest) bool { return g.VMID == n.VMID() })]
			n.Extras, err = extras.Read(ctx, c.PVE, o.Version, o.Permissions, guest)
		case o.KubeErr == nil:
			n.Extras, err = extras.Load(ctx, c.Kube, n.Want.Name)
		}
		return err
	})
}
