package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// vmDiff is how a VM differs from the file.
type vmDiff struct {
	fields   []change.Field
	warnings []string

	set   proxmox.VMOptions
	grow  map[string]int64
	notes string
	// marker is the VM's marker once the rest is applied.
	marker marker.Marker
	// cidata is zero unless a new ISO is needed.
	cidata  cidata
	nocloud talos.Nocloud
	// powerCycle is set when a running VM must be stopped and started. A reboot
	// from inside the guest leaves Proxmox's pending changes pending.
	powerCycle bool
}

// liveOptions take effect on a running VM.
var liveOptions = []string{"name", "tags", "onboot", "protection", "startup", "cpulimit", "cpuunits", "shares"}

// coldDiskProperties are the parts of a disk's option that do not. Its volume is "file".
var coldDiskProperties = []string{"aio", "cache", "discard", "file", "iothread", "product", "queues", "ro", "ssd", "vendor"}

func takesEffectLive(key, from, to string) bool {
	if !strings.HasPrefix(key, "virtio") || !driveKey.MatchString(key) {
		return slices.Contains(liveOptions, key)
	}
	before, errBefore := proxmox.ParseProperties(from, "file")
	after, errAfter := proxmox.ParseProperties(to, "file")
	cold := slices.ContainsFunc(coldDiskProperties, func(name string) bool { return before[name] != after[name] })
	return from == "" || errBefore == nil && errAfter == nil && !cold
}

// driveKey matches the options that hold a volume.
var driveKey = regexp.MustCompile(`^(virtio|sata|scsi|ide|efidisk|tpmstate)\d+$`)

func (c *clients) diffVM(n *node) (vmDiff, error) {
	v, settings := n.vm, c.vmSettings(n.want)
	d := vmDiff{set: proxmox.VMOptions{}, grow: map[string]int64{}, notes: cmp.Or(strings.TrimSpace(n.want.Description), v.notes), marker: v.marker}
	d.marker.Settings = digests(settings)
	d.marker.Endpoint, d.marker.Addresses = c.file.Kubernetes.Endpoint.URL(), c.claimedAddresses(n.want)

	for _, key := range slices.Sorted(maps.Keys(v.marker.Settings)) {
		_, wanted := settings[key]
		if disk, attached := v.Disk(key); !wanted && attached && !disk.CDROM && driveKey.MatchString(key) {
			d.marker.Settings[key] = v.marker.Settings[key]
			d.warnings = append(d.warnings, fmt.Sprintf("%s keeps disk %s, which the file no longer has: only replacing the node erases a disk", n.name(), key))
		} else if !wanted {
			settings[key] = ""
		}
	}
	for _, option := range v.Diff(settings) {
		d.set[option.Key] = option.To
		drift := d.marker.Settings[option.Key] == v.marker.Settings[option.Key]
		d.fields = append(d.fields, change.Field{Path: "vm." + option.Key, From: option.From, To: option.To, Drift: drift})
		withdrawsPending := proxmox.SameOption(option.Key, option.To, v.Options[option.Key])
		d.powerCycle = d.powerCycle || !withdrawsPending && !takesEffectLive(option.Key, v.Options[option.Key], option.To)
	}
	for _, pending := range v.Pending {
		_, ours := settings[pending.Key]
		if _, changing := d.set[pending.Key]; ours && !changing {
			d.fields = append(d.fields, change.Field{Path: "vm." + pending.Key + " (pending)", From: v.Options[pending.Key], To: pending.Value})
			d.powerCycle = true
		}
	}
	if d.notes != v.notes {
		d.fields = append(d.fields, change.Field{Path: "vm.description", From: v.notes, To: d.notes})
	}
	d.compareDisks(n)
	return d, c.compareCidata(n, &d)
}

func (d *vmDiff) compareDisks(n *node) {
	for i, want := range n.want.Disks {
		slot := diskSlot(i)
		have, attached := n.vm.Disk(slot)
		switch {
		case !attached:
		case have.Size < want.Size:
			d.grow[slot] = want.Size
			d.fields = append(d.fields, change.Field{Path: "vm." + slot + ".size", From: spec.Size(have.Size).String(), To: spec.Size(want.Size).String()})
			// Talos grows its own partition only as it boots.
			d.powerCycle = d.powerCycle || i == 0
		case have.Size > want.Size:
			d.warnings = append(d.warnings, fmt.Sprintf("%s keeps its %s disk %s, since a disk cannot shrink to %s", n.name(), spec.Size(have.Size), slot, spec.Size(want.Size)))
		}
		if attached && have.Volume.Storage() != want.Storage {
			d.warnings = append(d.warnings, fmt.Sprintf("%s keeps disk %s on %s, not %s: move it in Proxmox, or replace the node", n.name(), slot, have.Volume.Storage(), want.Storage))
		}
	}
}

func (c *clients) compareCidata(n *node, d *vmDiff) error {
	wanted, nocloud, err := c.wantedCidata(n)
	attached := media(n.vm.VM, cidataSlot)
	if err != nil || attached == wanted.volume && !n.cidataLost {
		return err
	}
	d.cidata, d.nocloud = wanted, nocloud
	d.set[cidataSlot] = inDrive(wanted.volume)
	old, _ := c.parseCidata(attached)
	switch {
	case attached == wanted.volume:
		d.fields = append(d.fields, change.Field{Path: "cidata", From: "missing from its storage", To: "uploaded again", Drift: true})
	case old.network == wanted.network:
		d.fields = append(d.fields, change.Field{Path: "cidata.meta-data", To: fmt.Sprintf("%s in zone %s", nocloud.InstanceType, nocloud.Zone)})
	default:
		d.fields = append(d.fields, change.Field{Path: "cidata.network-config", To: describeNetwork(n.want)})
		d.powerCycle = true
	}
	return nil
}

func describeNetwork(want *spec.Node) string {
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
