package proxmox

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// defaultKeys lists the options whose values are [Properties], each with the
// key of the part that may stand without one.
var defaultKeys = map[string]string{
	"ide": "file", "sata": "file", "scsi": "file", "virtio": "file",
	"efidisk": "file", "tpmstate": "file", "unused": "file",
	"agent": "enabled", "amd-sev": "type", "audio": "", "boot": "legacy", "cicustom": "",
	"cpu": "cputype", "hostpci": "host", "intel-tdx": "type", "ipconfig": "", "ivshmem": "",
	"machine": "type", "memory": "current", "net": "model", "numa": "enabled", "rng": "source",
	"smbios": "", "spice_enhancements": "", "startup": "order", "usb": "host", "vga": "type",
	"virtiofs": "dirid", "watchdog": "model",
}

// diskDefaults are the properties of a drive that mean the same when left out.
var diskDefaults = Properties{
	"backup": "1", "discard": "ignore", "iothread": "0", "replicate": "1", "ro": "0", "shared": "0", "ssd": "0",
}

// OptionChange is one difference between a VM and what is wanted of it.
type OptionChange struct {
	Key string
	// From is empty if the option is not set.
	From string
	// To is the value to give [Client.UpdateVM]. It is empty to delete the option.
	To string
}

// Diff returns, by key, the options of want that the VM does not have and is not
// about to have through a pending change. An empty value asks for an option to be
// absent; options that want does not name are not compared.
//
// What Proxmox chose is kept: a card's MAC, the SMBIOS UUID, and a disk's volume.
// So asking for a new disk in a slot that has one never replaces it, and its
// storage and size are not compared. See [Client.ResizeDisk].
func (vm *VM) Diff(want VMOptions) []OptionChange {
	have := vm.Next().Options
	var changes []OptionChange
	for _, key := range slices.SortedFunc(maps.Keys(want), compareSlots) {
		if !SameOption(key, want[key], have[key]) {
			changes = append(changes, OptionChange{Key: key, From: have[key], To: keepChosen(key, want[key], have[key])})
		}
	}
	return changes
}

// SameOption reports whether have is what Proxmox makes of want. It reorders
// properties, sorts tags, trims descriptions and fills in what [VM.Diff] lists.
func SameOption(key, want, have string) bool {
	return normalOption(key, keepChosen(key, want, have)) == normalOption(key, have)
}

// keepChosen adds to want what Proxmox chose when it stored have.
func keepChosen(key, want, have string) string {
	switch {
	case want == "" || have == "":
	case diskSlot.MatchString(key):
		wanted, errWant := parseDisk(key, want)
		had, errHave := parseDisk(key, have)
		if errWant == nil && errHave == nil && wanted.Volume == "" && !wanted.CDROM && !had.CDROM {
			wanted.Volume, wanted.Size = had.Volume, had.Size
			delete(wanted.Properties, "import-from")
			delete(wanted.Properties, "format")
			for _, fixed := range []string{"format", "efitype", "ms-cert", "version"} {
				params(wanted.Properties).set(fixed, had.Properties[fixed])
			}
			return wanted.String()
		}
	case nicSlot.MatchString(key):
		wanted, errWant := parseNIC(key, want)
		had, errHave := parseNIC(key, have)
		if errWant == nil && errHave == nil && wanted.MAC == "" {
			wanted.MAC = had.MAC
			return wanted.String()
		}
	case key == "smbios1":
		if uuid := property(key, have, "uuid"); uuid != "" && property(key, want, "uuid") == "" {
			return want + ",uuid=" + uuid
		}
	case key == "vmgenid" && want == "1", key == "cipassword":
		// The first asks for a random ID, and the second cannot be read back.
		return have
	}
	return want
}

// normalOption writes a value so that equal meanings are equal strings.
func normalOption(key, value string) string {
	switch {
	case value == "":
		return ""
	case key == "description" || key == "name":
		return strings.TrimSpace(value)
	case key == "tags":
		return normalTags(value)
	case key == "hotplug":
		return strings.Join(sortedList(value), ",")
	case diskSlot.MatchString(key):
		if disk, err := parseDisk(key, value); err == nil {
			disk.Size = 0
			maps.DeleteFunc(disk.Properties, func(k, v string) bool { return diskDefaults[k] == normalBool(v) })
			value = disk.String()
		}
	case nicSlot.MatchString(key):
		if nic, err := parseNIC(key, value); err == nil {
			value = nic.String()
		}
	}
	defaultKey, structured := defaultKeys[family(key)]
	p, err := ParseProperties(value, defaultKey)
	if !structured || err != nil {
		return normalScalar(value)
	}
	for name, v := range p {
		if p[name] = normalScalar(v); name == "uuid" {
			p[name] = strings.ToLower(v)
		}
	}
	return p.String()
}

func normalScalar(value string) string {
	if n, err := strconv.ParseFloat(value, 64); err == nil && strings.Contains(value, ".") {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return normalBool(value)
}

func normalTags(tags string) string { return strings.Join(sortedList(strings.ToLower(tags)), ";") }
