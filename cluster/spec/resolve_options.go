package spec

import (
	"cmp"
	"maps"
	"strconv"
	"strings"
)

// reserved maps the Proxmox options that an options field must not set to the
// reason. A key that ends in # stands for all of its numbered forms.
type reserved map[string]string

const (
	ours        = "kubepve sets it, and relies on its value"
	rootOnly    = "Proxmox lets only root@pam set it, and no API token"
	noCloudInit = "Talos gets kubepve's own cidata, and no cloud-init drive that would carry it"
	noOption    = "it is a parameter of an API call, not an option of the VM's config"
)

var (
	reservedVMOptions = reserved{
		"name": "use namePattern", "cores": "use cpu", "sockets": "use cpu", "vcpus": "use cpu", "memory": "use memory",
		"cpu": "use vm.cpuType", "scsihw": "use vm.scsiController", "onboot": "use vm.onBoot", "description": "use vm.description",
		"tags": "use tags", "virtio#": "use disk or extraDisks", "net#": "use networks", "ipconfig#": "use networks",
		"nameserver": "use nameservers", "scsi#": "the SCSI slots belong to the CSI driver", "vmid": "use spec.proxmox.vmids",
		"smbios1": ours, "boot": ours, "bootdisk": ours, "agent": ours, "ostype": ours, "ide0": ours, "ide2": ours, "cdrom": ours,
		"cicustom": ours, "template": ours, "unused#": ours,
		"args": rootOnly, "hookscript": rootOnly, "lock": rootOnly, "skiplock": rootOnly, "affinity": rootOnly, "arch": rootOnly,
		"hugepages": rootOnly, "keephugepages": rootOnly, "ivshmem": rootOnly, "parallel#": rootOnly, "vmgenid": rootOnly,
		"spice_enhancements": rootOnly, "amd-sev": rootOnly, "intel-tdx": rootOnly,
		"smp": "use cpu", "citype": noCloudInit, "ciuser": noCloudInit, "cipassword": noCloudInit, "ciupgrade": noCloudInit,
		"sshkeys": noCloudInit, "searchdomain": noCloudInit,
		"archive": noOption, "delete": noOption, "digest": noOption, "force": noOption, "node": noOption, "pool": "use vm.resourcePool",
		"revert": noOption, "start": noOption, "storage": noOption, "unique": noOption,
	}
	reservedDiskOptions = reserved{
		"file": "use storage", "volume": "use storage", "size": "use size", "format": "use format", "backup": "use backup",
		"media": ours, "import-from": ours,
	}
	reservedNICOptions = reserved{
		"bridge": "use bridge", "tag": "use vlan", "mtu": "use mtu", "macaddr": "use mac", "model": ours, "virtio": ours,
	}
)

// options checks raw Proxmox options, and spells their booleans as Proxmox does.
func (p *poolSpec) options(setting string, options map[string]string, taken reserved, known optionSchema) map[string]string {
	options = maps.Clone(options)
	for _, key := range sortedKeys(options) {
		field := p.origin(child(setting, key))
		reason := taken[key]
		if family := optionFamily(key); family != key {
			reason = cmp.Or(reason, taken[family+"#"])
		}
		switch value := options[key]; {
		case reason != "":
			p.check.fail(field, "cannot be set here: %s", reason)
		case value == "" || strings.ContainsAny(value, "\r\n"):
			p.check.fail(field, "want a value of one line")
		case known.check(key, value) != nil:
			p.check.fail(field, "%v", known.check(key, value))
		case known.isFlag(key):
			options[key] = flagValues[strings.ToLower(value)]
		}
	}
	return options
}

// properties is options for the parts of one Proxmox property string, in which
// a comma would start another part.
func (p *poolSpec) properties(setting string, options map[string]string, taken reserved, known optionSchema) map[string]string {
	for _, key := range sortedKeys(options) {
		if strings.Contains(options[key], ",") {
			p.check.fail(p.origin(child(setting, key)), "must not hold a comma; give each option a key of its own")
		}
	}
	return p.options(setting, options, taken, known)
}

// checkDevices refuses the ways of giving a VM a host's device that are closed to an API token.
func (p *poolSpec) checkDevices() {
	const unmapped = "Proxmox lets only root@pam, and no API token, pass through a device that is not mapped; " +
		"add it under Datacenter, Resource Mappings, and write mapping=NAME"
	for _, key := range sortedKeys(p.merged.VM.Options) {
		field, value := p.origin(child("vm.options", key)), p.merged.VM.Options[key]
		device := partsOf(value, "host")
		mapped := device["mapping"] != "" && device["host"] == ""
		switch kind := optionFamily(key); {
		case kind == "hostpci" && !mapped, kind == "usb" && !mapped && !strings.EqualFold(device["host"], "spice"):
			p.check.fail(field, unmapped)
		case kind == "hostpci" && device["romfile"] != "":
			p.check.fail(field, "cannot have a romfile: %s", rootOnly)
		case kind == "serial" && value != "socket":
			p.check.fail(field, "can only be socket: Proxmox lets only root@pam, and no API token, pass through a host's port")
		}
	}
}

// checkOptionsWork refuses values that Proxmox stores, and with which a node would not start or work.
func (p *poolSpec) checkOptionsWork(n Node, getsVolumes bool) {
	vm := n.VMOptions
	refuse := func(broken bool, setting, reason string) {
		if broken {
			p.check.fail(p.origin(setting), "%s", reason)
		}
	}
	hotplug := cmp.Or(vm["hotplug"], "1")
	balloon, _ := strconv.ParseInt(vm["balloon"], 10, 64)
	refuse(vm["acpi"] == "0", "vm.options.acpi", "without ACPI, Talos can neither power off nor see a disk that is plugged in")
	refuse(vm["reboot"] == "0", "vm.options.reboot", "the VM would stay off when Talos reboots, as it does to install")
	refuse(vm["freeze"] == "1", "vm.options.freeze", "the VM would start paused")
	refuse(balloon > n.Memory/int64(MiB), "vm.options.balloon", "it is in MiB, and must not be more than the memory")
	refuse(strings.Contains(hotplug, "memory") && vm["numa"] != "1", "vm.options.hotplug", "Proxmox plugs memory in only with the option numa")
	refuse(getsVolumes && hotplug != "1" && !strings.Contains(hotplug, "disk"), "vm.options.hotplug", "must include disk, or the CSI driver cannot attach volumes")
	refuse(getsVolumes && vm["protection"] == "1", "vm.options.protection", "Proxmox would refuse to detach the CSI driver's volumes")
	for _, key := range sortedKeys(vm) {
		pcie := optionFamily(key) == "hostpci" && flagValues[partsOf(vm[key], "host")["pcie"]] == "1"
		refuse(pcie && !strings.Contains(vm["machine"], "q35"), "vm.options."+key, "pcie needs the option machine: q35")
	}
	for i, disk := range n.Disks {
		setting, cache := "disk.options.", disk.Options["cache"]
		if i > 0 {
			setting = item("extraDisks", i-1) + ".options."
		}
		refuse(i == 0 && disk.Options["ro"] == "1", setting+"ro", "Talos must write to its boot disk")
		refuse(disk.Options["snapshot"] == "1", setting+"snapshot", "all that is written would be lost when the VM stops")
		refuse(disk.Options["aio"] == "native" && cache != "" && cache != "none" && cache != "directsync", setting+"aio", "native needs the cache mode none or directsync")
	}
	if len(p.merged.Networks) > 0 {
		refuse(flagValues[p.merged.Networks[0].Options["link_down"]] == "1", "networks[0].options.link_down", "kubepve reaches the node on its first interface")
	}
}
