package placement

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// maxFaults keeps the error for a generated problem readable.
const maxFaults = 50

type validator struct {
	Problem
	faults []error
	hosts  map[string]bool
	groups map[string]bool
	shared map[string]bool
	labels map[string]bool // domain labels that were checked
}

// Validate returns the faults of a problem as [*InputError] values, joined by
// errors.Join, or nil. [Solve] and the other calls begin with it.
func (p Problem) Validate() error {
	v := validator{Problem: p, hosts: map[string]bool{}, groups: map[string]bool{}, shared: map[string]bool{}, labels: map[string]bool{}}
	if v.checkSize(); len(v.faults) > 0 {
		return errors.Join(v.faults...)
	}
	for i, h := range p.Hosts {
		v.name(item("hosts", i), "host", h.Name, v.hosts)
	}
	for i, g := range p.Groups {
		v.name(item("groups", i), "group", g.Name, v.groups)
	}
	v.checkSettings()
	for i, s := range p.SharedStorage {
		v.checkShared(subject{item("sharedStorage", i), "shared storage " + s.Name}, s)
	}
	for i, h := range p.Hosts {
		v.checkHost(subject{item("hosts", i), "host " + h.Name}, h)
	}
	owners := make(map[string]string, len(p.Groups))
	for i, g := range p.Groups {
		v.checkGroup(subject{item("groups", i), "group " + g.Name}, g, owners)
	}
	for _, vm := range sortedKeys(p.Current) {
		if host := p.Current[vm]; !v.hosts[host] && owners[vm] != "" {
			v.fault("current."+vm, "%s is on %q, which is not a host; list that host as offline to keep the VM there, or drop the entry to place it anew", vm, host)
		}
	}
	if len(v.faults) == 0 {
		v.checkSums()
	}
	return errors.Join(v.faults...)
}

// A subject is what a fault is about: its path, and how a message names it.
type subject struct{ path, name string }

func item(list string, i int) string { return list + "[" + strconv.Itoa(i) + "]" }

func (v *validator) fault(path, format string, args ...any) {
	switch {
	case len(v.faults) < maxFaults:
		v.faults = append(v.faults, &InputError{Field: path, Message: fmt.Sprintf(format, args...)})
	case len(v.faults) == maxFaults:
		v.faults = append(v.faults, &InputError{Message: "there are more faults; correct these first"})
	}
}

func (v *validator) checkSize() {
	if len(v.Hosts) > MaxHosts {
		v.fault("hosts", "there are %d hosts, and at most %d can be handled; split the problem", len(v.Hosts), MaxHosts)
	}
	if len(v.Groups) > MaxVMs {
		v.fault("groups", "there are %d groups, and at most %d can be handled; split the problem", len(v.Groups), MaxVMs)
		return
	}
	vms, rules := 0, len(v.ControlPlanes.MaxPerDomain)
	storages, devices := map[string]int64{}, map[string]int{}
	for i, g := range v.Groups {
		if g.count() > MaxVMs {
			v.fault(fmt.Sprintf("groups[%d].count", i), "group %s has %d VMs, and at most %d can be handled", g.Name, g.count(), MaxVMs)
			continue
		}
		vms += g.count()
		rules += min(g.Limits.MaxPerHost, 1) + len(g.Limits.MaxPerDomain) + len(g.Affinity) + len(g.AntiAffinity)
		for size := range g.sizes {
			maps.Copy(storages, size.Storage)
			maps.Copy(devices, size.Devices)
		}
	}
	if vms > MaxVMs {
		v.fault("groups", "there are %d VMs, and at most %d can be handled; split the problem", vms, MaxVMs)
	}
	if rules > MaxRules {
		v.fault("groups", "there are %d limits and affinity rules, and at most %d can be handled", rules, MaxRules)
	}
	if len(storages) > MaxStorages {
		v.fault("groups", "the groups ask for %d storages, and at most %d can be handled", len(storages), MaxStorages)
	}
	if len(devices) > MaxDevices {
		v.fault("groups", "the groups ask for %d kinds of device, and at most %d can be handled", len(devices), MaxDevices)
	}
}

func (v *validator) name(path, kind, name string, seen map[string]bool) {
	if name == "" {
		v.fault(path+".name", "a %s has no name", kind)
	} else if seen[name] {
		v.fault(path+".name", "there is more than one %s named %s", kind, name)
	}
	seen[name] = true
}

func (v *validator) checkSettings() {
	if r := v.CPUOvercommit; r != 0 && !(r >= 0.001 && (r <= 1000 || math.IsInf(r, 1))) {
		v.fault("cpuOvercommit", "the CPU overcommit is %v; give a ratio from 0.001 to 1000", r)
	}
	if r := v.MemoryOvercommit; r != 0 && !(r >= 1 && r <= 10) {
		v.fault("memoryOvercommit", "the memory overcommit is %v; give a ratio from 1 to 10", r)
	}
	if n := v.TolerateHostFailures; n != 0 && n != 1 {
		v.fault("tolerateHostFailures", "tolerateHostFailures is %d; it can be 0 or 1", n)
	}
	v.strategy("strategy", v.Strategy)
	v.limits(subject{"controlPlanes", "the control planes"}, v.ControlPlanes)
}

func (v *validator) strategy(path string, s Strategy) {
	if s != "" && s != Spread && s != Pack && s != Balance {
		v.fault(path, "there is no strategy %q; use %s, %s or %s", s, Spread, Pack, Balance)
	}
}

func (v *validator) amount(of subject, field string, n, most int64) {
	if n < 0 {
		v.fault(of.path+"."+field, "%s: %s is %d, and must not be negative", of.name, field, n)
	} else if n > most {
		v.fault(of.path+"."+field, "%s: %s is %d, and must not be above %d", of.name, field, n, most)
	}
}

func (v *validator) resources(of subject, prefix string, r Resources) {
	v.amount(of, prefix+"cpu", int64(r.CPU), MaxCPU)
	v.amount(of, prefix+"memory", r.Memory, MaxBytes)
	for _, name := range sortedKeys(r.Storage) {
		if name == "" {
			v.fault(of.path+"."+prefix+"storage", "%s: a storage has no name", of.name)
		}
		v.amount(of, prefix+"storage."+name, r.Storage[name], MaxBytes)
	}
	for _, name := range sortedKeys(r.Devices) {
		if name == "" {
			v.fault(of.path+"."+prefix+"devices", "%s: a device has no name", of.name)
		}
		v.amount(of, prefix+"devices."+name, int64(r.Devices[name]), MaxVMs)
	}
}

func (v *validator) host(of subject, field, name string) {
	if !v.hosts[name] && len(v.faults) <= maxFaults {
		v.fault(of.path+"."+field, "%s: there is no host %q; the hosts are %s", of.name, name, list(v.hostNames()))
	}
}

func (v *validator) checkShared(of subject, s SharedStorage) {
	v.name(of.path, "shared storage", s.Name, v.shared)
	v.amount(of, "size", s.Capacity, MaxBytes)
	v.amount(of, "used", s.Used, MaxBytes)
	for _, name := range s.Hosts {
		v.host(of, "hosts", name)
	}
}

func (v *validator) checkHost(of subject, h Host) {
	v.resources(of, "", h.Capacity)
	v.resources(of, "used.", h.Used)
	v.resources(of, "reserve.", h.Reserve)
	v.amount(of, "maxCPUPerVM", int64(h.MaxCPUPerVM), MaxCPU)
	for _, name := range sortedKeys(h.Capacity.Storage) {
		if v.shared[name] {
			v.fault(of.path+".storage."+name, "%s: storage %s is also listed as shared; a storage is either local or shared", of.name, name)
		}
	}
	v.localStorage(of, "used.storage.", h.Used, h)
	v.localStorage(of, "reserve.storage.", h.Reserve, h)
	v.ownDevices(of, "used.devices.", h.Used, h)
	v.ownDevices(of, "reserve.devices.", h.Reserve, h)
}

func (v *validator) ownDevices(of subject, prefix string, taken Resources, h Host) {
	for _, name := range sortedKeys(taken.Devices) {
		if _, listed := h.Capacity.Devices[name]; !listed {
			v.fault(of.path+"."+prefix+name, "%s: it has no device %q; its devices are %s", of.name, name, list(sortedKeys(h.Capacity.Devices)))
		}
	}
}

// localStorage refuses an amount that would count against nothing.
func (v *validator) localStorage(of subject, prefix string, taken Resources, h Host) {
	for _, name := range sortedKeys(taken.Storage) {
		switch _, listed := h.Capacity.Storage[name]; {
		case listed:
		case v.shared[name]:
			v.fault(of.path+"."+prefix+name, "%s: storage %s is shared; count this in its sharedStorage[].used", of.name, name)
		default:
			v.fault(of.path+"."+prefix+name, "%s: it has no storage %q; its local storages are %s", of.name, name, list(sortedKeys(h.Capacity.Storage)))
		}
	}
}

func (v *validator) checkGroup(of subject, g Group, owners map[string]string) {
	v.amount(of, "count", int64(g.Count), MaxVMs)
	v.resources(of, "", g.Size)
	v.strategy(of.path+".strategy", g.Strategy)
	v.limits(of, g.Limits)
	if g.Count != 0 && len(g.VMs) > 0 && g.Count != len(g.VMs) {
		v.fault(of.path+".count", "%s: count is %d, but it names %s; give one or the other", of.name, g.Count, plural(len(g.VMs), "VM"))
	}
	if g.Count >= 0 {
		for _, vm := range g.names() {
			owner, taken := owners[vm]
			switch {
			case vm == "":
				v.fault(of.path+".vms", "%s: a VM has no name", of.name)
			case taken && (owner != g.Name || len(g.VMs) > 0):
				v.fault(of.path+".name", "%s: the VM name %s is already taken in group %s", of.name, vm, owner)
			}
			owners[vm] = g.Name
		}
	}
	for _, name := range g.Hosts {
		v.host(of, "hosts", name)
	}
	for _, vm := range sortedKeys(g.Pins) {
		if owners[vm] != g.Name {
			v.fault(of.path+".pins."+vm, "%s: %s is pinned, but is not one of its VMs", of.name, vm)
		}
		v.host(of, "pins."+vm, g.Pins[vm])
	}
	for _, vm := range sortedKeys(g.Sizes) {
		if owners[vm] != g.Name {
			v.fault(of.path+".sizes."+vm, "%s: %s has a size, but is not one of its VMs", of.name, vm)
		}
		v.resources(of, "sizes."+vm+".", g.Sizes[vm])
	}
	for i, peer := range g.Affinity {
		v.peer(of, item("affinity", i), peer)
	}
	for i, peer := range g.AntiAffinity {
		v.peer(of, item("antiAffinity", i), peer)
		if peer.Group == g.Name {
			v.fault(fmt.Sprintf("%s.antiAffinity[%d]", of.path, i), "%s: to keep a group's own VMs apart, set its maxPerHost or maxPerDomain to 1", of.name)
		}
	}
}

func (v *validator) limits(of subject, l Limits) {
	v.amount(of, "maxPerHost", int64(l.MaxPerHost), math.MaxInt64)
	for _, label := range sortedKeys(l.MaxPerDomain) {
		field := "maxPerDomain." + label
		if n := l.MaxPerDomain[label]; n < 1 || label == "" {
			v.fault(of.path+"."+field, "%s: maxPerDomain needs a host label and a limit of 1 or more, not %q: %d", of.name, label, n)
		}
		v.domain(of, field, label)
	}
}

func (v *validator) peer(of subject, field string, peer Peer) {
	if !v.groups[peer.Group] {
		v.fault(of.path+"."+field, "%s: there is no group %q for its %s", of.name, peer.Group, field)
	}
	v.domain(of, field, peer.Domain)
}

// domain requires a label on every usable host. Guessing a host's rack could
// put all control planes into one.
func (v *validator) domain(of subject, field, label string) {
	if label == "" || v.labels[label] {
		return
	}
	v.labels[label] = true
	var lacking []string
	for _, h := range v.Hosts {
		if h.usable() && h.Labels[label] == "" {
			lacking = append(lacking, h.Name)
		}
	}
	if len(lacking) > 0 {
		slices.Sort(lacking)
		v.fault(of.path+"."+field, "%s: the failure domain %q needs that label on every host; add it to %s", of.name, label, list(lacking))
	}
}

// checkSums ensures that no sum of sizes can overflow.
func (v *validator) checkSums() {
	sums := map[resource]int64{}
	for i, g := range v.Groups {
		for each, vms := range g.sizes {
			for _, r := range each.resources() {
				size, n := r.of(each), int64(vms)
				if n > 0 && size > (MaxBytes-sums[r])/n {
					v.fault(item("groups", i), "with group %s the VMs need over %s in all, which is more than can be handled", g.Name, r.amount(MaxBytes))
					return
				}
				sums[r] += size * n
			}
		}
	}
}

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	keys := make([]string, 0, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}
