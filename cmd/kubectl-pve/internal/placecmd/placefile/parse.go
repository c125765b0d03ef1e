package placefile

import (
	"cmp"
	"errors"

	"github.com/kubepve/kubepve/internal/yamlfile"
	"github.com/kubepve/kubepve/placement"
)

// Parse reads and validates a Placement file. The error lists every fault, each
// with its line. The name is used only in messages.
func Parse(name string, data []byte) (placement.Problem, error) {
	doc, err := yamlfile.ReadKind(name, data, Kind)
	if err != nil {
		return placement.Problem{}, err
	}
	var file File
	var faults []yamlfile.Problem
	if err := doc.Decode(&file); err != nil {
		decoding, ok := errors.AsType[*yamlfile.Error](err)
		if !ok {
			return placement.Problem{}, err
		}
		faults = decoding.Problems
	}
	fault := func(field, message string) {
		if !doc.Rejected(field) {
			faults = append(faults, doc.Problem(field, "%s", message))
		}
	}
	// To the library these zeros are defaults, but in a file they are slips.
	if doc.Has("cpuOvercommit") && file.CPUOvercommit == 0 {
		fault("cpuOvercommit", "0 would allow no vCPU; give a ratio such as 1 or 4")
	}
	if doc.Has("memoryOvercommit") && file.MemoryOvercommit == 0 {
		fault("memoryOvercommit", "0 would allow no memory; give a ratio such as 1 or 1.25")
	}
	for i, g := range file.Groups {
		if path := yamlfile.Child(yamlfile.Item("groups", i), "count"); g.Count == 0 && g.VMs == nil && !doc.Has(path) {
			fault(path, "give the group a count, or the names of its vms")
		}
	}
	problem := file.problem()
	if joined, ok := problem.Validate().(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			if input, ok := errors.AsType[*placement.InputError](err); ok {
				fault(input.Field, input.Message)
			}
		}
	}
	if err := yamlfile.Join(faults...); err != nil {
		return placement.Problem{}, err
	}
	return problem, nil
}

func (f File) problem() placement.Problem {
	p := placement.Problem{
		Current:              f.Current,
		CPUOvercommit:        f.CPUOvercommit,
		MemoryOvercommit:     f.MemoryOvercommit,
		Strategy:             placement.Strategy(f.Strategy),
		ControlPlanes:        placement.Limits(f.ControlPlanes),
		TolerateHostFailures: f.TolerateHostFailures,
	}
	for _, h := range f.Hosts {
		p.Hosts = append(p.Hosts, placement.Host{
			Name: h.Name, Capacity: h.amounts(), Used: h.Used.amounts(), Reserve: h.Reserve.amounts(), MaxCPUPerVM: h.MaxCPUPerVM,
			Offline: h.Offline, Excluded: h.Excluded, Labels: h.Labels, Bridges: h.Bridges,
		})
	}
	for _, s := range f.SharedStorage {
		p.SharedStorage = append(p.SharedStorage, placement.SharedStorage{Name: s.Name, Capacity: int64(s.Size), Used: int64(s.Used), Hosts: s.Hosts})
	}
	for _, g := range f.Groups {
		p.Groups = append(p.Groups, placement.Group{
			Name: g.Name, Count: g.Count, VMs: g.VMs, Size: g.amounts(), Sizes: g.sizes(),
			ControlPlane: g.ControlPlane, Strategy: placement.Strategy(g.Strategy), Limits: placement.Limits(g.Limits),
			Hosts: g.Hosts, HostSelector: g.HostSelector, Bridges: g.Bridges, Pins: g.Pins,
			Affinity: peers(g.Affinity), AntiAffinity: peers(g.AntiAffinity),
		})
	}
	return p
}

func (r Resources) amounts() placement.Resources {
	amounts := placement.Resources{CPU: r.CPU, Memory: int64(r.Memory), Devices: r.Devices}
	if len(r.Storage) > 0 {
		amounts.Storage = make(map[string]int64, len(r.Storage))
	}
	for name, size := range r.Storage {
		amounts.Storage[name] = int64(size)
	}
	return amounts
}

// sizes fills in from the group what a single VM's size leaves out.
func (g Group) sizes() map[string]placement.Resources {
	if len(g.Sizes) == 0 {
		return nil
	}
	sizes := map[string]placement.Resources{}
	for vm, own := range g.Sizes {
		own.CPU, own.Memory = cmp.Or(own.CPU, g.CPU), cmp.Or(own.Memory, g.Memory)
		if own.Storage == nil {
			own.Storage = g.Storage
		}
		if own.Devices == nil {
			own.Devices = g.Devices
		}
		sizes[vm] = own.amounts()
	}
	return sizes
}

func peers(written []Peer) (peers []placement.Peer) {
	for _, peer := range written {
		peers = append(peers, placement.Peer(peer))
	}
	return peers
}
