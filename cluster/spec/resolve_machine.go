package spec

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const (
	defaultBootDisk = 32 * GiB
	maxExtraDisks   = 15 // virtio1 to virtio15
	maxCPU          = 1024
	maxSize         = 1024 * TiB
)

var (
	// oldCPUs lack the instructions of x86-64-v2, without which Talos halts.
	oldCPUs = []string{"kvm64", "qemu64", "kvm32", "qemu32", "486", "pentium", "pentium2", "pentium3", "athlon", "phenom", "coreduo", "core2duo", "conroe", "penryn"}

	optionName = newSyntax(`[a-z][a-z0-9_-]*`, 64, "the name of a Proxmox option")
)

// reserved maps the Proxmox options that an options field must not set to the
// reason. A key that ends in # stands for all of its numbered forms.
type reserved map[string]string

const (
	ours     = "kubepve sets it, and relies on its value"
	rootOnly = "Proxmox lets only root@pam set it, and no API token"
	noOption = "it is a parameter of an API call, not an option of the VM's config"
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
		"archive": noOption, "delete": noOption, "digest": noOption, "force": noOption, "node": noOption, "pool": noOption,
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

// template returns what all nodes of the pool have in common.
func (p *poolSpec) template(r *Resolved) Node {
	c, m := p.check, p.merged
	n := Node{
		Pool: p.Name, Role: p.Role, Host: p.host, Public: *m.Public, Field: p.field,
		CPU: m.CPU, Memory: int64(m.Memory), Labels: m.Labels,
		CPUType: m.VM.CPUType, SCSIController: m.VM.SCSIController, Description: m.VM.Description, OnBoot: *m.VM.OnBoot,
		VMOptions:         p.options("vm.options", m.VM.Options, reservedVMOptions),
		ExtensionServices: r.Talos.ExtensionServices,
		Taints:            c.addTaints(c.addTaints(nil, defaultsField, p.defaults.Taints), p.field, p.Taints),
	}
	c.matches(p.field+".host", p.host, hostName)
	c.between(p.origin("cpu"), m.CPU, 1, maxCPU)
	p.checkMemory()
	p.checkDevices()
	if model, _, _ := strings.Cut(strings.TrimPrefix(m.VM.CPUType, "cputype="), ","); slices.Contains(oldCPUs, strings.ToLower(model)) {
		c.fail(p.origin("vm.cpuType"), "Talos halts on %s, which lacks x86-64-v2; use x86-64-v2-AES or host", model)
	}
	for i, text := range m.Nameservers {
		if addr, ok := c.address(p.origin(item("nameservers", i)), text); ok {
			n.Nameservers = append(n.Nameservers, addr)
		}
	}
	n.Disks = p.disks()

	rolePatches := placePatches("spec.talos.workerPatches", r.Talos.WorkerPatches)
	if p.Role == ControlPlane {
		rolePatches = placePatches("spec.talos.controlPlanePatches", r.Talos.ControlPlanePatches)
	}
	n.Patches = slices.Concat(placePatches("spec.talos.patches", r.Talos.Patches), rolePatches,
		placePatches(defaultsField+".patches", p.defaults.Patches), placePatches(p.field+".patches", p.Patches))
	return n
}

func (p *poolSpec) checkMemory() {
	field, memory, least := p.origin("memory"), p.merged.Memory, GiB
	if p.Role == ControlPlane {
		least = 2 * GiB
	}
	switch {
	case memory%MiB != 0:
		p.check.fail(field, "Proxmox counts memory in whole MiB; write %s", (memory/MiB+1)*MiB)
	case memory < 16*MiB || memory > maxSize:
		p.check.fail(field, "must be from 16Mi to %s", maxSize)
	case memory < least:
		p.check.warn(field, "Talos needs at least %s for a %s", least, p.Role)
	}
}

// checkDevices refuses the ways of giving a VM a host's device that are closed to an API token.
func (p *poolSpec) checkDevices() {
	const unmapped = "Proxmox lets only root@pam, and no API token, pass through a device that is not mapped; " +
		"add it under Datacenter, Resource Mappings, and write mapping=NAME"
	for _, key := range sortedKeys(p.merged.VM.Options) {
		field, value := p.origin(child("vm.options", key)), p.merged.VM.Options[key]
		device := map[string]string{}
		for part := range strings.SplitSeq(value, ",") {
			name, setting, named := strings.Cut(part, "=")
			if !named {
				name, setting = "host", part
			}
			device[name] = cmp.Or(setting, device[name])
		}
		mapped := device["mapping"] != "" && device["host"] == ""
		switch kind := strings.TrimRight(key, "0123456789"); {
		case kind == "hostpci" && !mapped, kind == "usb" && !mapped && !strings.EqualFold(device["host"], "spice"):
			p.check.fail(field, unmapped)
		case kind == "hostpci" && device["romfile"] != "":
			p.check.fail(field, "cannot have a romfile: %s", rootOnly)
		case kind == "serial" && value != "socket":
			p.check.fail(field, "can only be socket: Proxmox lets only root@pam, and no API token, pass through a host's port")
		}
	}
}

func (p *poolSpec) disks() []NodeDisk {
	boot := p.merged.Disk
	if p.Disk.Size == 0 {
		p.check.notWrittenEmpty(p.field+".disk.size", defaultBootDisk.String())
	}
	if p.defaults.Disk.Size == 0 {
		p.check.notWrittenEmpty(defaultsField+".disk.size", defaultBootDisk.String())
	}
	if boot.Size = cmp.Or(boot.Size, defaultBootDisk); boot.Size < 10*GiB {
		p.check.warn(p.origin("disk.size"), "Talos needs a boot disk of at least 10Gi")
	}
	if len(p.merged.ExtraDisks) > maxExtraDisks {
		p.check.fail(p.origin("extraDisks"), "a VM has room for %d extra disks", maxExtraDisks)
	}
	disks := []NodeDisk{p.disk("disk", boot)}
	for i, extra := range p.merged.ExtraDisks {
		disks = append(disks, p.disk(item("extraDisks", i), extra))
	}
	return disks
}

func (p *poolSpec) disk(setting string, d Disk) NodeDisk {
	switch field := p.origin(setting + ".size"); {
	case d.Size == 0:
		p.check.fail(field, "is required")
	case d.Size > maxSize:
		p.check.fail(field, "must be at most %s", maxSize)
	case d.Size%GiB != 0:
		p.check.fail(field, "disks are sized in whole GiB; write %s", (d.Size/GiB+1)*GiB)
	}
	field := p.origin(setting + ".storage")
	p.check.matches(field, d.Storage, storageID)
	return NodeDisk{
		Storage: d.Storage, Size: int64(d.Size), Format: d.Format, Backup: *d.Backup, Field: field,
		Options: p.properties(setting+".options", d.Options, reservedDiskOptions),
	}
}

// options checks raw Proxmox options, and spells their booleans as Proxmox does.
func (p *poolSpec) options(setting string, options map[string]string, taken reserved) map[string]string {
	options = maps.Clone(options)
	for _, key := range sortedKeys(options) {
		field := p.origin(child(setting, key))
		reason := taken[key]
		if family := strings.TrimRight(key, "0123456789"); family != key {
			reason = cmp.Or(reason, taken[family+"#"])
		}
		switch value := options[key]; {
		case !optionName.allows(key):
			p.check.fail(field, "the key must be %s, in lower case", optionName.want)
		case reason != "":
			p.check.fail(field, "cannot be set here: %s", reason)
		case value == "" || strings.ContainsAny(value, "\r\n"):
			p.check.fail(field, "want a value of one line")
		case value == "true":
			options[key] = "1"
		case value == "false":
			options[key] = "0"
		}
	}
	return options
}

// properties is options for the parts of one Proxmox property string, in which
// a comma would start another part.
func (p *poolSpec) properties(setting string, options map[string]string, taken reserved) map[string]string {
	for _, key := range sortedKeys(options) {
		if strings.Contains(options[key], ",") {
			p.check.fail(p.origin(child(setting, key)), "must not hold a comma; give each option a key of its own")
		}
	}
	return p.options(setting, options, taken)
}
