package plan

import (
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/proxmox"
)

func (p *planner) pciMappings() []proxmox.Mapping {
	return lists.Filter(p.Mappings, func(m proxmox.Mapping) bool { return m.Kind == "pci" })
}

// wantedDevices counts, by mapping, the PCI devices that a node is to have to itself.
// It leaves out a mapping that was not read, as none is unless a VM is to get a device.
func (p *planner) wantedDevices(want *spec.Node) map[string]int {
	wanted := map[string]int{}
	for _, device := range desired.WholePCIDevices(want.VMOptions) {
		if _, known := p.hostsWith(device); known {
			wanted[device.Mapping]++
		}
	}
	return wanted
}

// hostDevices counts, by mapping, a host's PCI devices and those of them that are
// taken beyond what the counted nodes ask for there. As with memory, stopped VMs count.
func (p *planner) hostDevices(host string, counted map[int]*state.Node, made []*state.Node) (all, taken map[string]int) {
	all, taken = map[string]int{}, map[string]int{}
	for _, mapping := range p.pciMappings() {
		paths := mapping.PathsOn(host)
		if len(paths) == 0 {
			continue
		}
		all[mapping.Name] = len(paths)
		for _, vm := range lists.Filter(p.DeviceUsers, func(vm *proxmox.VM) bool { return vm.Ref.Host == host }) {
			held := p.held(vm, mapping)
			// New nodes start before others give a device up, or leave for another host.
			if n := counted[vm.Ref.VMID]; n != nil && (!slices.Contains(made, n) || n.Want.Host == "" || n.Want.Host == host) {
				held = max(held-p.wantedDevices(n.Want)[mapping.Name], 0)
			}
			taken[mapping.Name] += held
		}
	}
	return all, taken
}

// held counts the devices of a mapping that a VM has now or gets at its next start:
// through that mapping, through another one, or by their addresses.
func (p *planner) held(vm *proxmox.VM, mapping proxmox.Mapping) int {
	ours := mapping.PathsOn(vm.Ref.Host)
	isOurs := func(path string) bool {
		return slices.ContainsFunc(ours, func(own string) bool { return overlap(own, path) })
	}
	takesOne := func(device desired.Device) bool {
		return isOurs(device.Address) || slices.ContainsFunc(p.pciMappings(), func(m proxmox.Mapping) bool {
			return m.Name == device.Mapping && slices.ContainsFunc(m.PathsOn(vm.Ref.Host), isOurs)
		})
	}
	count := func(vm *proxmox.VM) int { return len(lists.Filter(desired.WholePCIDevices(vm.Options), takesOne)) }
	return max(count(vm), count(vm.Next()))
}

// overlap reports whether two lists of PCI addresses, such as "0000:01:00.0;0000:01:00.1",
// share a function. An address may lack its domain, or its function, and then has all.
func overlap(a, b string) bool {
	split := func(address string) (slot, function string) {
		slot, function, _ = strings.Cut(strings.TrimPrefix(strings.ToLower(address), "0000:"), ".")
		return slot, function
	}
	for one := range strings.SplitSeq(a, ";") {
		for other := range strings.SplitSeq(b, ";") {
			slotA, functionA := split(one)
			if slotB, functionB := split(other); slotA == slotB && (functionA == functionB || functionA == "" || functionB == "") {
				return true
			}
		}
	}
	return false
}

// gainsTakenDevice reports whether a node's VM is to get a device of which its host has too few.
func (p *planner) gainsTakenDevice(n *state.Node, mapping string) bool {
	has := lists.Filter(desired.WholePCIDevices(n.VM.Options), func(d desired.Device) bool { return d.Mapping == mapping })
	return p.plan.Placement != nil && p.wantedDevices(n.Want)[mapping] > len(has) &&
		slices.ContainsFunc(p.plan.Placement.Hosts, func(h placement.HostUsage) bool { return h.Name == n.Host && h.Devices[mapping].Free() < 0 })
}
