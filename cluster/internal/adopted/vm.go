package adopted

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/proxmox"
)

var diskBus = regexp.MustCompile(`^(virtio|scsi|sata|ide)\d+$`)

// Disks returns a VM's own disks, the one that it boots from first. Those of claims,
// of other VMs and of the host are not among them.
func Disks(vm *proxmox.VM) []proxmox.Disk {
	disks := slices.DeleteFunc(slices.Clone(vm.Disks), func(d proxmox.Disk) bool {
		return d.CDROM || !diskBus.MatchString(d.Slot) || d.Volume.Owner() != vm.Ref.VMID || strings.Contains(d.Volume.Name(), "-pvc-")
	})
	for _, slot := range append(slices.Clone(vm.BootOrder), vm.Options["bootdisk"]) {
		if i := slices.IndexFunc(disks, func(d proxmox.Disk) bool { return d.Slot == slot }); i >= 0 {
			return slices.Concat(disks[i:i+1], disks[:i], disks[i+1:])
		}
	}
	return disks
}

// NewNames maps the names that a VM's own disks have in its guest to those on a new VM.
func NewNames(vm *proxmox.VM) map[string]string {
	disks, names := Disks(vm), map[string]string{}
	inGuest := slices.SortedFunc(slices.Values(disks), func(a, b proxmox.Disk) int {
		return cmp.Or(len(a.Slot)-len(b.Slot), cmp.Compare(a.Slot, b.Slot))
	})
	seen := map[string]int{}
	for _, disk := range inGuest {
		prefix := "/dev/sd"
		if strings.HasPrefix(disk.Slot, "virtio") {
			prefix = "/dev/vd"
		}
		position := slices.IndexFunc(disks, func(d proxmox.Disk) bool { return d.Slot == disk.Slot })
		names[prefix+string(rune('a'+seen[prefix]))] = "/dev/vd" + string(rune('a'+position))
		seen[prefix]++
	}
	return names
}

// BootsAhead returns the slot of a disk or a device that a VM would boot ahead of bootDisk, or "".
// Talos may be on that, and bootDisk may then hold data.
func BootsAhead(vm *proxmox.VM, bootDisk string) string {
	for _, slot := range vm.Next().BootOrder {
		if slot == bootDisk {
			break
		}
		if disk, attached := vm.Disk(slot); attached && !disk.CDROM || strings.HasPrefix(slot, "hostpci") || strings.HasPrefix(slot, "usb") {
			return slot
		}
	}
	return ""
}

// HasCloudInit reports whether a VM has a cloud-init drive.
func HasCloudInit(vm *proxmox.VM) bool { return slices.ContainsFunc(vm.Disks, isCloudInit) }

func isCloudInit(d proxmox.Disk) bool {
	return d.CDROM && strings.Contains(d.Volume.Name(), "-cloudinit")
}

// SCSIOnly are the options of a disk that the file cannot give, since its disks are VirtIO.
var SCSIOnly = []string{"ssd", "wwn", "queues", "product", "vendor", "model", "scsiblock"}

// Settings turns the options that the file gives a new VM into those for an adopted one, which
// keeps its buses, drives and card models, and its own spelling of what means the same.
// slots has the place of each of the file's disks.
func Settings(vm *proxmox.VM, wanted proxmox.VMOptions, slots []string) proxmox.VMOptions {
	settings, have := maps.Clone(wanted), vm.Next()
	keepIf := func(same bool, keys ...string) {
		for _, key := range keys {
			if same {
				settings[key] = have.Options[key]
			}
		}
	}
	// The CSI driver may find a VM by its name, which need not be its Node's.
	maps.DeleteFunc(settings, func(key, _ string) bool {
		return slices.Contains([]string{"name", "boot", "ostype", "agent"}, key) || diskBus.MatchString(key) && strings.HasPrefix(key, "virtio")
	})
	sameCPUs := wanted["cores"] == strconv.Itoa(have.Cores*have.Sockets)
	keepIf(sameCPUs, "cores", "sockets")
	if _, given := wanted["vcpus"]; !sameCPUs && !given && have.Options["vcpus"] != "" {
		settings["vcpus"] = "" // or it would go on with the old number
	}
	keepIf(wanted["onboot"] == "0" && have.Options["onboot"] == "", "onboot")
	keepIf(!strings.HasPrefix(have.Options["scsihw"], "virtio-scsi"), "scsihw")
	// Before Proxmox had x86-64-v2, Talos's guide added its instructions to kvm64 in args.
	keepIf(have.CPUType == "kvm64" && wanted["cpu"] == "x86-64-v2-AES", "cpu")

	for i, slot := range slots {
		settings[slot] = diskOption(wanted["virtio"+strconv.Itoa(i)], have, slot)
	}
	for _, nic := range have.NICs {
		if option, listed := settings[nic.Slot]; listed {
			option = nic.Model + strings.TrimPrefix(option, "virtio")
			if nic.MTU == 1 && !strings.Contains(option, ",mtu=") { // the bridge's
				option += ",mtu=1"
			}
			settings[nic.Slot] = option
		}
	}
	return settings
}

func diskOption(wanted string, vm *proxmox.VM, slot string) string {
	disk, attached := vm.Disk(slot)
	if !attached {
		return wanted
	}
	allocation, rest, _ := strings.Cut(wanted, ",")
	properties, _ := proxmox.ParseProperties(rest, "") // the file's options are checked
	for name, value := range disk.Properties {
		if _, given := properties[name]; !given && (slices.Contains(SCSIOnly, name) || IsDefault(name, value)) {
			properties[name] = value
		}
	}
	if strings.HasPrefix(slot, "sata") || strings.HasPrefix(slot, "ide") {
		delete(properties, "iothread")
	}
	return allocation + "," + properties.String()
}

// Repairs returns the options that a VM must get before it boots again: the disk ahead of an
// ISO, which halts a machine that is installed, and the port that the guest agent waits for.
func Repairs(vm *proxmox.VM, bootDisk string) proxmox.VMOptions {
	repairs := proxmox.VMOptions{}
	if agent, _ := proxmox.ParseProperties(vm.Options["agent"], "enabled"); agent["enabled"] != "1" {
		repairs["agent"] = "1"
	}
	vm = vm.Next()
	if at := slices.Index(vm.BootOrder, bootDisk); slices.ContainsFunc(vm.BootOrder[:max(at, 0)], func(slot string) bool {
		drive, _ := vm.Disk(slot)
		return drive.CDROM && drive.Volume != "" && !isCloudInit(drive)
	}) {
		repairs["boot"] = "order=" + strings.Join(slices.Concat([]string{bootDisk}, vm.BootOrder[:at], vm.BootOrder[at+1:]), ";")
	}
	return repairs
}

// defaults are values that Terraform's providers write out, for a VM, a disk or a card, and that say nothing.
var defaults = map[string][]string{
	"acpi": {"1"}, "autostart": {"0"}, "bios": {"seabios"}, "cpulimit": {"0"}, "cpuunits": {"100"}, "freeze": {"0"},
	"hotplug": {"1", "network,disk,usb", "disk,network,usb"}, "keyboard": {"en-us"}, "kvm": {"1"}, "localtime": {"0"}, "machine": {"pc"},
	"numa": {"0"}, "protection": {"0"}, "reboot": {"1"}, "tablet": {"1"}, "template": {"0"}, "vcpus": {"0"},
	"aio": {"io_uring"}, "cache": {"none"}, "discard": {"ignore"}, "iothread": {"0"}, "replicate": {"1"}, "ro": {"0"}, "shared": {"0"}, "ssd": {"0"},
}

// IsDefault reports whether an option, or a part of one, means the same as its absence.
func IsDefault(name, value string) bool { return slices.Contains(defaults[name], value) }

// ownWay matches the options in whose place a new VM has kubepve's own.
var ownWay = regexp.MustCompile(`^(name|boot|bootdisk|agent|ostype|smbios1|vmgenid|meta|parent|lock|description|ci[a-z]+|cloudinit|ipconfig\d+|nameserver|searchdomain|sshkeys)$`)

// Incidental reports whether a new VM loses nothing without one of an adopted VM's options.
func Incidental(vm *proxmox.VM, key string) bool {
	drive, _ := vm.Disk(key)
	allCPUs := key == "vcpus" && vm.Options[key] == strconv.Itoa(vm.Cores*vm.Sockets)
	return ownWay.MatchString(key) || drive.CDROM || allCPUs || IsDefault(key, cmp.Or(vm.Options[key], "0"))
}
