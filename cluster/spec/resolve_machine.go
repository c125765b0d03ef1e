package spec

import (
	"cmp"
	"slices"
	"strconv"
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
)

// template returns what all nodes of the pool have in common.
func (p *poolSpec) template(r *Resolved) Node {
	c, m := p.check, p.merged
	n := Node{
		Pool: p.Name, Role: p.Role, Host: p.host, Public: *m.Public, Field: p.field,
		CPU: m.CPU, Memory: int64(m.Memory), Labels: m.Labels,
		CPUType: m.VM.CPUType, SCSIController: m.VM.SCSIController, Description: m.VM.Description, OnBoot: *m.VM.OnBoot,
		VMOptions:    p.options("vm.options", m.VM.Options, reservedVMOptions, vmOptions),
		ResourcePool: m.VM.ResourcePool,
		Talos:        r.Talos.ForNodes(), VersionField: "spec.talos.version",
		ExtensionServices: r.Talos.ExtensionServices,
		Taints:            c.addTaints(c.addTaints(nil, defaultsField, p.defaults.Taints), p.field, p.Taints),
	}
	c.matches(p.field+".host", p.host, hostName)
	c.between(p.origin("cpu"), m.CPU, 1, maxCPU)
	p.checkMemory(p.origin("memory"), m.Memory)
	c.matches(p.origin("vm.resourcePool"), m.VM.ResourcePool, poolID)
	n.changeTalos(c, p.field+".talos", p.Talos)
	if model, _, _ := strings.Cut(strings.TrimPrefix(m.VM.CPUType, "cputype="), ","); slices.Contains(oldCPUs, strings.ToLower(model)) {
		c.fail(p.origin("vm.cpuType"), "Talos halts on %s, which lacks x86-64-v2; use x86-64-v2-AES or host", model)
	}
	for i, text := range m.Nameservers {
		if addr, ok := c.address(p.origin(item("nameservers", i)), text); ok {
			n.Nameservers = append(n.Nameservers, addr)
		}
	}
	n.Disks = p.disks()
	p.checkDevices()
	p.checkOptionsWork(n, r.Addons.CSI.On() && (p.Role == Worker || r.Kubernetes.ScheduleOnControlPlanes))

	rolePatches := placePatches("spec.talos.workerPatches", r.Talos.WorkerPatches)
	if p.Role == ControlPlane {
		rolePatches = placePatches("spec.talos.controlPlanePatches", r.Talos.ControlPlanePatches)
	}
	n.Patches = slices.Concat(placePatches("spec.talos.patches", r.Talos.Patches), rolePatches,
		placePatches(defaultsField+".patches", p.defaults.Patches), placePatches(p.field+".patches", p.Patches))
	return n
}

func (p *poolSpec) checkMemory(field string, memory Size) {
	least := GiB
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

// resize gives a node the CPUs and memory of its override.
func (p *poolSpec) resize(n *Node, field string, o Override) {
	n.CPU, n.Memory = cmp.Or(o.CPU, n.CPU), cmp.Or(int64(o.Memory), n.Memory)
	if o.CPU == 0 {
		p.check.notWrittenEmpty(field+".cpu", "the pool's")
	} else {
		p.check.between(field+".cpu", o.CPU, 1, maxCPU)
	}
	if o.Memory == 0 {
		p.check.notWrittenEmpty(field+".memory", "the pool's")
		return
	}
	p.checkMemory(field+".memory", o.Memory)
	if balloon, _ := strconv.ParseInt(n.VMOptions["balloon"], 10, 64); balloon > int64(o.Memory/MiB) {
		p.check.fail(field+".memory", "must not be less than the pool's balloon of %dMi", balloon)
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
		Options: p.properties(setting+".options", d.Options, reservedDiskOptions, diskOptions),
	}
}
