package proxmox

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

var (
	diskSlot = regexp.MustCompile(`^(ide|sata|scsi|virtio|efidisk|tpmstate|unused)\d+$`)
	nicSlot  = regexp.MustCompile(`^net\d+$`)
	// A drive that names a size in GiB in place of a volume asks for a new disk.
	newDisk  = regexp.MustCompile(`^[^/:\s]+:(\d+(?:\.\d+)?)$`)
	diskSize = regexp.MustCompile(`^(\d+(?:\.\d+)?)([KMGT])?$`)

	nicModels = []string{
		"e1000", "e1000-82540em", "e1000-82544gc", "e1000-82545em", "e1000e", "i82551", "i82557b",
		"i82559er", "ne2k_isa", "ne2k_pci", "pcnet", "rtl8139", "virtio", "vmxnet3",
	}
)

// Disk is a drive of a VM.
type Disk struct {
	// Slot is the option's key, such as "virtio0", "scsi1" or "unused0".
	Slot string
	// Volume is empty to ask for a new disk of Size bytes on Storage, or for a
	// CD-ROM drive with nothing in it.
	Volume  VolumeID
	Storage string
	Size    int64
	CDROM   bool
	// Properties are all the others, such as "discard" and "backup".
	Properties Properties
}

// String returns the disk as the value of its option.
func (d Disk) String() string {
	p, file := d.Properties.clone(), string(d.Volume)
	switch {
	case d.CDROM:
		p["media"], file = "cdrom", cmp.Or(file, "none")
	case file == "":
		file = d.Storage + ":" + strconv.FormatFloat(float64(d.Size)/gibibyte, 'f', -1, 64)
	case d.Size > 0:
		p["size"] = formatSize(d.Size)
	}
	return p.after(file)
}

func parseDisk(slot, value string) (Disk, error) {
	p, err := ParseProperties(value, "file")
	if err != nil {
		return Disk{}, err
	}
	file := VolumeID(cmp.Or(p.take("file"), p.take("volume")))
	if file == "" {
		return Disk{}, fmt.Errorf("%q names no volume", value)
	}
	d := Disk{Slot: slot, Volume: file, Storage: file.Storage(), CDROM: p.take("media") == "cdrom", Properties: p}
	size := p.take("size")
	if m := newDisk.FindStringSubmatch(string(file)); m != nil && !d.CDROM {
		d.Volume, size = "", m[1]+"G"
	}
	if d.CDROM && file == "none" {
		d.Volume = ""
	}
	if size != "" {
		d.Size, err = parseSize(size)
	}
	return d, err
}

func parseSize(s string) (int64, error) {
	m := diskSize.FindStringSubmatch(s)
	if m == nil {
		return 0, fmt.Errorf("%q is not a disk size", s)
	}
	n, err := strconv.ParseFloat(m[1], 64)
	if m[2] != "" {
		n *= float64(int64(1) << (10 * (strings.Index("KMGT", m[2]) + 1)))
	}
	// Past 2^53 a float no longer counts single bytes.
	if err != nil || n > 1<<53 {
		return 0, fmt.Errorf("the disk size %q is too large", s)
	}
	return int64(n), nil
}

func formatSize(size int64) string {
	unit := ""
	for _, next := range []string{"K", "M", "G", "T"} {
		if size == 0 || size%1024 != 0 {
			break
		}
		size, unit = size/1024, next
	}
	return strconv.FormatInt(size, 10) + unit
}

// NIC is a network card of a VM.
type NIC struct {
	// Slot is the option's key, such as "net0".
	Slot string
	// Model is "virtio" unless set.
	Model string
	// MAC is empty to have Proxmox choose one. It is read in upper case.
	MAC      string
	Bridge   string
	VLAN     int
	MTU      int
	Firewall bool
	// Properties are all the others, such as "queues" and "rate".
	Properties Properties
}

// String returns the card as the value of its option.
func (n NIC) String() string {
	p := params(n.Properties.clone())
	p.set("bridge", n.Bridge)
	p.set("tag", formatCount(n.VLAN))
	p.set("mtu", formatCount(n.MTU))
	if n.Firewall {
		p["firewall"] = "1"
	}
	first := cmp.Or(n.Model, "virtio")
	if n.MAC != "" {
		first += "=" + strings.ToUpper(n.MAC)
	}
	return Properties(p).after(first)
}

func parseNIC(slot, value string) (NIC, error) {
	p, err := ParseProperties(value, "model")
	if err != nil {
		return NIC{}, err
	}
	n := NIC{
		Slot: slot, Model: p.take("model"), MAC: p.take("macaddr"), Bridge: p.take("bridge"),
		VLAN: parseCount(p.take("tag"), 0), MTU: parseCount(p.take("mtu"), 0),
		Firewall: isTrue(p.take("firewall")), Properties: p,
	}
	// Proxmox writes the model as the key of the MAC.
	if i := slices.IndexFunc(nicModels, func(model string) bool { return p[model] != "" }); i >= 0 {
		n.Model, n.MAC = nicModels[i], p.take(nicModels[i])
	}
	n.MAC = strings.ToUpper(n.MAC)
	return n, nil
}

// compareSlots puts scsi2 before scsi10.
func compareSlots(a, b string) int {
	return cmp.Or(cmp.Compare(family(a), family(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// family returns an option's key without its index.
func family(key string) string { return strings.TrimRight(key, "0123456789") }
