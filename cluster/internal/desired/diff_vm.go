package desired

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// liveOptions take effect on a running VM.
var liveOptions = []string{"name", "tags", "onboot", "protection", "startup", "cpulimit", "cpuunits", "shares"}

// coldDiskProperties are the parts of a disk's option that do not. Its volume is "file".
var coldDiskProperties = []string{"aio", "cache", "discard", "file", "iothread", "product", "queues", "ro", "ssd", "vendor"}

func takesEffectLive(key, from, to string) bool {
	if !strings.HasPrefix(key, "virtio") && !strings.HasPrefix(key, "scsi") || !driveKey.MatchString(key) {
		return slices.Contains(liveOptions, key)
	}
	before, errBefore := proxmox.ParseProperties(from, "file")
	after, errAfter := proxmox.ParseProperties(to, "file")
	cold := slices.ContainsFunc(coldDiskProperties, func(name string) bool { return before[name] != after[name] })
	return from == "" || errBefore == nil && errAfter == nil && !cold
}

// driveKey matches the options that hold a volume.
var driveKey = regexp.MustCompile(`^(virtio|sata|scsi|ide|efidisk|tpmstate)\d+$`)

// DiffVM compares a node's VM, and its cidata, with the file.
func (c *Cluster) DiffVM(n *state.Node) (state.VMDiff, error) {
	v, settings := n.VM, c.settingsOf(n)
	d := state.VMDiff{Set: proxmox.VMOptions{}, Grow: map[string]int64{}, Notes: cmp.Or(strings.TrimSpace(n.Want.Description), v.Notes), Marker: v.Marker}
	d.Marker.Settings = digests(settings)
	d.Marker.Endpoint, d.Marker.Addresses = c.File.Kubernetes.Endpoint.URL(), c.ClaimedAddresses(n.Want)

	for _, key := range slices.Sorted(maps.Keys(v.Marker.Settings)) {
		_, wanted := settings[key]
		if disk, attached := v.Disk(key); !wanted && attached && !disk.CDROM && driveKey.MatchString(key) {
			d.Marker.Settings[key] = v.Marker.Settings[key]
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s keeps disk %s, which the file no longer has: only replacing the node erases a disk", n.Name(), key))
		} else if !wanted {
			settings[key] = ""
		}
	}
	for _, option := range v.Diff(settings) {
		d.Set[option.Key] = option.To
		drift := d.Marker.Settings[option.Key] == v.Marker.Settings[option.Key]
		d.Fields = append(d.Fields, change.Field{Path: "vm." + option.Key, From: option.From, To: option.To, Drift: drift})
		withdrawsPending := proxmox.SameOption(option.Key, option.To, v.Options[option.Key])
		d.PowerCycle = d.PowerCycle || !withdrawsPending && !takesEffectLive(option.Key, v.Options[option.Key], option.To)
	}
	for _, pending := range v.Pending {
		_, ours := settings[pending.Key]
		if _, changing := d.Set[pending.Key]; ours && !changing {
			d.Fields = append(d.Fields, change.Field{Path: "vm." + pending.Key + " (pending)", From: v.Options[pending.Key], To: pending.Value})
			d.PowerCycle = true
		}
	}
	if d.Notes != v.Notes {
		d.Fields = append(d.Fields, change.Field{Path: "vm.description", From: v.Notes, To: d.Notes})
	}
	if pool := n.Want.ResourcePool; pool != "" && pool != n.ResourcePool {
		d.Fields = append(d.Fields, change.Field{Path: "vm.resourcePool", From: n.ResourcePool, To: pool})
	}
	compareDisks(n, &d)
	if n.Adopted() != nil { // it has no cidata of kubepve's
		if !n.Running && !n.KeptOff() {
			repair(n, &d)
		}
		return d, nil
	}
	err := c.compareCidata(n, &d)
	return d, err
}

func compareDisks(n *state.Node, d *state.VMDiff) {
	for i, want := range n.Want.Disks {
		slot := n.VM.DiskSlot(i)
		have, attached := n.VM.Disk(slot)
		switch {
		case !attached:
		case n.VM.AdoptedDisk(slot) && have.Size <= want.Size && want.Size-have.Size < int64(spec.GiB): // the file has whole GiB
		case have.Size < want.Size:
			d.Grow[slot] = want.Size
			d.Fields = append(d.Fields, change.Field{Path: "vm." + slot + ".size", From: spec.Size(have.Size).String(), To: spec.Size(want.Size).String()})
			// Talos grows its own partition only as it boots.
			d.PowerCycle = d.PowerCycle || i == 0
		case have.Size > want.Size:
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s keeps its %s disk %s, since a disk cannot shrink to %s", n.Name(), spec.Size(have.Size), slot, spec.Size(want.Size)))
		}
		if attached && have.Volume.Storage() != want.Storage {
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s keeps disk %s on %s, not %s: move it in Proxmox, or replace the node", n.Name(), slot, have.Volume.Storage(), want.Storage))
		}
	}
}

func (c *Cluster) compareCidata(n *state.Node, d *state.VMDiff) error {
	wanted, nocloud, err := c.wantedCidata(n)
	attached := state.Media(n.VM.VM, state.CidataSlot)
	if err != nil || attached == wanted.Volume && !n.CidataLost {
		return err
	}
	d.Cidata, d.Nocloud = wanted, nocloud
	d.Set[state.CidataSlot] = state.InDrive(wanted.Volume)
	old, _ := c.ParseCidata(attached)
	switch {
	case attached == wanted.Volume:
		d.Fields = append(d.Fields, change.Field{Path: "cidata", From: "missing from its storage", To: "uploaded again", Drift: true})
	case old.Network == wanted.Network:
		d.Fields = append(d.Fields, change.Field{Path: "cidata.meta-data", To: fmt.Sprintf("%s in zone %s", nocloud.InstanceType, nocloud.Zone)})
	default:
		d.Fields = append(d.Fields, change.Field{Path: "cidata.network-config", To: DescribeNetwork(n.Want)})
		d.PowerCycle = true
	}
	return nil
}

// DescribeNetwork returns a node's bridges and addresses, for a plan.
func DescribeNetwork(want *spec.Node) string {
	var nics []string
	for _, nic := range want.NICs {
		words := []string{nic.Bridge}
		if nic.VLAN != 0 {
			words = append(words, fmt.Sprint("VLAN ", nic.VLAN))
		}
		for _, address := range nic.Addresses {
			words = append(words, address.String())
		}
		if nic.DHCP4 || nic.DHCP6 {
			words = append(words, "DHCP")
		}
		nics = append(nics, strings.Join(words, " "))
	}
	return strings.Join(nics, "; ")
}
