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
// change others: the rules for tags, the resource pools, the devices, and the old VMs' extras.
func (c *Clients) ReadNeeds(ctx context.Context, o *state.Cluster, made []*state.Node) error {
	var kinds []string
	tags, pools := len(made) > 0, false
	for _, n := range lists.Filter(o.Nodes, func(n *state.Node) bool { return n.Want != nil }) {
		set := o.Diffs[n.ID].VM.Set
		if slices.Contains(made, n) {
			set = n.Want.VMOptions
		}
		pools = pools || n.Want.ResourcePool != "" && (n.Want.ResourcePool != n.ResourcePool || slices.Contains(made, n))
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
	if err := c.readMappings(ctx, o, kinds); err != nil {
		return err
	}
	if pools {
		var err error
		if o.ResourcePools, err = c.PVE.Pools(ctx); err != nil {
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
		if n.Want.ResourcePool != "" {
			n.Extras.Pool = "" // the file's comes first
		}
		return err
	})
}

func (c *Clients) readDeviceUsers(ctx context.Context, o *state.Cluster) error {
	all, err := c.ReadVMs(ctx, true)
	if err != nil {
		return err
	}
	o.DeviceUsers = lists.Filter(all.Foreign, func(vm *proxmox.VM) bool {
		return !vm.Template && len(desired.WholePCIDevices(vm.Options))+len(desired.WholePCIDevices(vm.Next().Options)) > 0
	})
	return nil
}

// ReadMappings reads the device mappings of every kind that the file gives a node.
func (c *Clients) ReadMappings(ctx context.Context, o *state.Cluster) error {
	var kinds []string
	for _, n := range c.File.Nodes {
		for _, device := range desired.Devices(n.VMOptions) {
			kinds = lists.AppendNew(kinds, device.Kind)
		}
	}
	return c.readMappings(ctx, o, kinds)
}

func (c *Clients) readMappings(ctx context.Context, o *state.Cluster, kinds []string) error {
	for _, kind := range kinds {
		mappings, err := c.PVE.Mappings(ctx, kind)
		if o.Mappings = append(o.Mappings, mappings...); err != nil {
			return err
		}
	}
	if slices.Contains(kinds, "pci") {
		return c.readDeviceUsers(ctx, o)
	}
	return nil
}
