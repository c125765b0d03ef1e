package desired

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// Adopt makes n, which has no VM, what it will be once found has the cluster's marker and tag.
func (c *Cluster) Adopt(n *state.Node, found *state.Found) error {
	if err := c.checkAdoptable(n.Want, found); err != nil {
		return c.File.Problem(n.Want.Field, "%s (%s) cannot be adopted: %v", n.Want.Name, found.VM.Ref, err)
	}
	a := &marker.Adopted{Address: found.Address.String(), Installer: found.Installation.Installer(), Network: c.networkDigest(n.Want)}
	disks := adopted.Disks(found.VM)
	for _, disk := range disks {
		a.Disks = append(a.Disks, disk.Slot)
	}
	tagged := *found.VM
	tagged.Tags, tagged.Options = lists.AppendNew(slices.Clone(tagged.Tags), c.Tag()), maps.Clone(tagged.Options)
	tagged.Options["tags"] = strings.Join(tagged.Tags, ";")
	n.VM = &state.VM{VM: &tagged, Marker: c.NewMarker(n.Want, tagged.Ref.VMID, tagged.UUID), Notes: strings.TrimSpace(tagged.Description)}
	n.Host, n.Running, n.Address, n.Talos, n.Kube, n.Unmarked = tagged.Ref.Host, true, found.Address, found.Talos, found.Kube, found.VM

	m := &n.VM.Marker
	m.Adopted, m.Stage, m.BootStorage = a, marker.Joined, disks[0].Storage
	m.Settings, m.Config = digests(c.settingsOf(n)), Digest(found.Talos.Config.Bytes())
	if id := nodeconfig.Image(n.Want.Talos).Schematic; id != n.Talos.Image.Schematic && buildsSame(found.Installation.Schematic, n.Want.Talos) {
		a.Schematic, a.As, n.Talos.Image.Schematic = n.Talos.Image.Schematic, id, id
	}
	config, file, err := c.fileTree(n)
	if err == nil {
		a.Keeps, a.Config = adopted.Differences(file, found.Config, disks[0].Slot), Digest(config.Bytes())
	}
	return err
}

// checkAdoptable refuses a file that is wrong about what the node will keep, since no plan would show that.
func (c *Cluster) checkAdoptable(want *spec.Node, found *state.Found) error {
	if m, _, err := marker.Parse(found.VM.Description); err == nil && state.Describes(m, found.VM) {
		return fmt.Errorf("it is node %s of cluster %s already", m.Node, m.Cluster)
	}
	vip, _ := netip.ParseAddr(c.File.Kubernetes.Endpoint.VIP)
	disks := adopted.Disks(found.VM)
	switch controlPlane := want.Role == spec.ControlPlane; {
	case found.Talos.Config.ControlPlane() != controlPlane:
		return fmt.Errorf("it is no %s", want.Role)
	case len(disks) == 0:
		return errors.New("it has no disk of its own")
	case adopted.BootsAhead(found.VM, disks[0].Slot) != "":
		return fmt.Errorf("it boots from %s, so %s may hold data: put the disk that Talos is on first in its boot order, and make sure that it is the VM's own",
			adopted.BootsAhead(found.VM, disks[0].Slot), disks[0].Slot)
	case disks[0].Storage != want.Disks[0].Storage:
		return fmt.Errorf("its boot disk is on %s, not %s", disks[0].Storage, want.Disks[0].Storage)
	case controlPlane && vip.IsValid() && !slices.Contains(found.Network.VIPs, vip):
		return fmt.Errorf("its machine config does not have the VIP %s", vip)
	}
	known := append(state.KubeAddresses(found.Kube), found.Address)
	for _, link := range found.Network.Links {
		for _, address := range link.Addresses {
			known = append(known, address.Addr())
		}
	}
	for _, nic := range want.NICs {
		for _, address := range nic.Addresses {
			if !slices.Contains(known, address.Addr()) {
				return fmt.Errorf("it does not have the address %s", address.Addr())
			}
		}
	}
	return nil
}

// buildsSame reports whether a schematic has what the file asks for, but perhaps for the guest agent.
func buildsSame(have *talos.Schematic, want spec.NodeTalos) bool {
	sorted := func(names []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(append(slices.Clone(names), talos.GuestAgent))))
	}
	return have != nil && want.Schematic == "" && slices.Equal(sorted(have.Extensions), sorted(want.Extensions)) && slices.Equal(have.KernelArgs, want.KernelArgs)
}

func (c *Cluster) networkDigest(want *spec.Node) string {
	text := fmt.Sprint(c.ClaimedAddresses(want))
	for _, nic := range want.NICs {
		if len(nic.Addresses) > 0 || !nic.DHCP4 || nic.DHCP6 { // a card that only asks DHCP can be added
			text += fmt.Sprint(nic.MAC, nic.Addresses, nic.Gateways, nic.DHCP4, nic.DHCP6)
		}
	}
	return Digest([]byte(text))
}

// settingsOf returns the options that kubepve keeps as the file says on a node's VM.
func (c *Cluster) settingsOf(n *state.Node) proxmox.VMOptions {
	settings := c.VMSettings(n.Want)
	if n.Adopted() == nil {
		return settings
	}
	slots := make([]string, len(n.Want.Disks))
	for i := range slots {
		slots[i] = n.VM.DiskSlot(i)
	}
	return adopted.Settings(n.VM.VM, settings, slots)
}

// repair adds what an adopted VM needs before its next boot. It is for one that is off, or about to be.
func repair(n *state.Node, d *state.VMDiff) (fields []change.Field) {
	for _, option := range n.VM.Diff(adopted.Repairs(n.VM.VM, n.VM.DiskSlot(0))) {
		d.Set[option.Key], d.Repairs = option.To, true
		fields = append(fields, change.Field{Path: "vm." + option.Key, From: option.From, To: option.To})
	}
	d.Fields, d.PowerCycle = append(d.Fields, fields...), d.PowerCycle || d.Repairs && n.Running
	return fields
}

// fileTree returns the config that the file alone gives a node, at the Kubernetes that it runs.
func (c *Cluster) fileTree(n *state.Node) (talos.Config, adopted.Tree, error) {
	config, err := c.fileConfig(n, "", n.Talos.Config.Kubernetes())
	if err != nil {
		return config, adopted.Tree{}, err
	}
	tree, err := adopted.Parse(config)
	return config, tree, err
}

// withKept gives an adopted node's config the sections that stay its own, if it can be read.
func withKept(n *state.Node, config talos.Config) (talos.Config, error) {
	if a := n.Adopted(); a != nil && len(a.Keeps) > 0 && state.IsConfigured(n) {
		return adopted.Kept(a.Keeps).Apply(config, n.Talos.Config)
	}
	return config, nil
}

// diffAdopted completes the diff of an adopted node.
func (c *Cluster) diffAdopted(n *state.Node, d *state.Diff) error {
	config, file, err := c.fileTree(n)
	if err != nil {
		return err
	}
	a := n.Adopted()
	edited := adopted.Kept(a.Keeps).Edited(file)
	if a.Network != c.networkDigest(n.Want) {
		edited = append(edited, "addresses")
	}
	if len(edited) > 0 {
		d.NeedsNewVM = words.List(edited, "and")
	}
	d.Unseen = !state.IsConfigured(n) && (n.VM.Marker.Config == "" || a.Config != Digest(config.Bytes()))
	if n.Running && d.Reboots() {
		d.Fields = append(d.Fields, repair(n, &d.VM)...)
	}
	return nil
}

// Confirm records in a node's marker that it is healthy with the config that it has.
func (c *Cluster) Confirm(n *state.Node, m *marker.Marker) error {
	if m.Config = Digest(n.Talos.Config.Bytes()); m.Adopted == nil {
		return nil
	}
	config, file, err := c.fileTree(n)
	if err == nil {
		m.Adopted = new(*m.Adopted)
		m.Adopted.Keeps, m.Adopted.Config = adopted.Kept(m.Adopted.Keeps).Current(file), Digest(config.Bytes())
	}
	return err
}

// Installer returns the image that upgrades a node.
func (c *Cluster) Installer(n *state.Node) (string, error) {
	config, err := c.fileConfig(n, "", talos.KubernetesVersions{})
	return config.InstallerImage(), err
}

// ManifestsDigest tells one set of differences from Talos's manifests from another.
func ManifestsDigest(fields []change.Field) string { return Digest(fmt.Append(nil, fields)) }
