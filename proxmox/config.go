package proxmox

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// VMOptions are a VM's settings by Proxmox's own keys, such as "cores" or "net0".
type VMOptions map[string]string

// VMSpec describes a VM to create. A field left zero keeps Proxmox's default.
type VMSpec struct {
	Name        string
	Description string
	Tags        []string
	Cores       int
	Sockets     int
	CPUType     string
	// Memory is rounded up to whole MiB.
	Memory         int64
	OSType         string
	SCSIController string
	// Agent gives the guest the channel that its QEMU agent needs.
	Agent  bool
	OnBoot bool
	// UUID is the one that the guest reads from SMBIOS.
	UUID      string
	BootOrder []string
	Disks     []Disk
	NICs      []NIC
	// Extra sets any other option, and wins over the fields above.
	Extra VMOptions
}

// Options returns the spec as Proxmox's keys and values.
func (s VMSpec) Options() VMOptions {
	p := params{}
	p.set("name", s.Name)
	p.set("description", s.Description)
	p.set("tags", normalTags(strings.Join(s.Tags, ";")))
	p.set("cores", formatCount(s.Cores))
	p.set("sockets", formatCount(s.Sockets))
	p.set("cpu", s.CPUType)
	p.set("ostype", s.OSType)
	p.set("scsihw", s.SCSIController)
	if s.Memory != 0 {
		p["memory"] = strconv.FormatInt((s.Memory+mebibyte-1)/mebibyte, 10)
	}
	if s.Agent {
		p["agent"] = "1"
	}
	if s.OnBoot {
		p["onboot"] = "1"
	}
	if s.UUID != "" {
		p["smbios1"] = "uuid=" + s.UUID
	}
	if len(s.BootOrder) > 0 {
		p["boot"] = "order=" + strings.Join(s.BootOrder, ";")
	}
	for _, disk := range s.Disks {
		p[disk.Slot] = disk.String()
	}
	for _, nic := range s.NICs {
		p[nic.Slot] = nic.String()
	}
	maps.Copy(p, s.Extra)
	// Proxmox makes no UUID once any other SMBIOS field is set.
	if extra := s.Extra["smbios1"]; extra != "" && s.UUID != "" && property("smbios1", extra, "uuid") == "" {
		p["smbios1"] = extra + ",uuid=" + s.UUID
	}
	return VMOptions(p)
}

// VM is a VM's config as it is in force. Where an option is not set, its typed
// field holds Proxmox's default.
type VM struct {
	Ref VMRef
	// Digest changes with the config; see [UpdateOptions].
	Digest string
	// Lock names the operation that holds the VM, such as "create" or "backup".
	Lock      string
	Template  bool
	Protected bool

	Name        string
	Description string
	Tags        []string
	Cores       int
	Sockets     int
	CPUType     string
	Memory      int64
	// UUID and Serial are those that the guest reads from SMBIOS.
	UUID      string
	Serial    string
	BootOrder []string
	// Disks include CD-ROM drives, and detached disks in "unused" slots.
	Disks []Disk
	NICs  []NIC

	// Options hold every setting, those above too.
	Options VMOptions
	// Pending changes wait for Proxmox to stop and start the VM. A reboot from
	// inside the guest does not apply them.
	Pending []PendingChange
}

// PendingChange is a change to a running VM that could not be applied.
type PendingChange struct {
	Key    string
	Value  string
	Delete bool
}

// newVM does not fail on a value that it cannot read. Proxmox keeps whatever an
// administrator typed into the file, and the value is still in Options.
func newVM(ref VMRef, digest string, options VMOptions, pending []PendingChange) *VM {
	read := func(key, name string) string { return property(key, options[key], name) }
	vm := &VM{
		Ref: ref, Digest: digest, Lock: options["lock"],
		Template: isTrue(options["template"]), Protected: isTrue(options["protection"]),
		Name: options["name"], Description: options["description"], Tags: splitList(options["tags"]),
		Cores: parseCount(options["cores"], 1), Sockets: parseCount(options["sockets"], 1),
		CPUType: cmp.Or(read("cpu", "cputype"), "kvm64"),
		Memory:  int64(parseCount(read("memory", "current"), 512)) * mebibyte,
		UUID:    strings.ToLower(read("smbios1", "uuid")), Serial: read("smbios1", "serial"),
		BootOrder: splitList(read("boot", "order")),
		Options:   options, Pending: pending,
	}
	if serial, err := base64.StdEncoding.DecodeString(vm.Serial); err == nil && isTrue(read("smbios1", "base64")) {
		vm.Serial = string(serial)
	}
	for _, key := range slices.SortedFunc(maps.Keys(options), compareSlots) {
		switch {
		case diskSlot.MatchString(key):
			if disk, err := parseDisk(key, options[key]); err == nil {
				vm.Disks = append(vm.Disks, disk)
			}
		case nicSlot.MatchString(key):
			if nic, err := parseNIC(key, options[key]); err == nil {
				vm.NICs = append(vm.NICs, nic)
			}
		}
	}
	return vm
}

// property returns one part of an option's value, or "".
func property(key, value, name string) string {
	p, _ := ParseProperties(value, defaultKeys[family(key)]) // A nil map has no parts.
	return p[name]
}

// Next returns the VM as it will be once its pending changes are applied.
func (vm *VM) Next() *VM {
	if len(vm.Pending) == 0 {
		return vm
	}
	options := VMOptions{}
	maps.Copy(options, vm.Options)
	for _, change := range vm.Pending {
		if change.Delete {
			delete(options, change.Key)
		} else {
			options[change.Key] = change.Value
		}
	}
	return newVM(vm.Ref, vm.Digest, options, nil)
}

// Disk returns the drive in a slot.
func (vm *VM) Disk(slot string) (Disk, bool) {
	return find(vm.Disks, func(d Disk) bool { return d.Slot == slot })
}

// NIC returns the network card in a slot.
func (vm *VM) NIC(slot string) (NIC, bool) {
	return find(vm.NICs, func(n NIC) bool { return n.Slot == slot })
}

// SlotOf returns the slot that holds a volume, now or once the pending changes
// are applied.
func (vm *VM) SlotOf(volume VolumeID) (slot string, ok bool) {
	disk, ok := find(slices.Concat(vm.Disks, vm.Next().Disks), func(d Disk) bool { return d.Volume == volume })
	return disk.Slot, ok
}

func find[T any](list []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return found, false
}
