package cluster

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/proxmox"
)

// place gives each node that is to be made a host.
func (p *planner) place(ctx context.Context, made []*node) {
	problem := p.placementProblem(made)
	plan, err := placement.Solve(ctx, p.rescuing(problem, made), placement.Options{})
	if err != nil {
		plan, err = placement.Solve(ctx, problem, placement.Options{})
	}
	if err != nil {
		if len(made) == 0 && ctx.Err() == nil {
			p.warn("%v", err)
			return
		}
		p.add(err)
		if refusal, ok := errors.AsType[*placement.Refusal](err); ok {
			for _, short := range refusal.Short {
				pool := p.file.Pools[slices.IndexFunc(p.file.Pools, func(pool spec.ResolvedPool) bool { return pool.Name == short.Group })]
				p.refuse(pool.Field, "there is room for %d of the %s of %s", short.Fit, words.Count(short.Wanted, "node"), pool.Name)
			}
		}
		return
	}
	p.plan.Placement = plan
	for _, warning := range plan.Warnings {
		p.warn("%s", warning.Message)
	}
	p.destinations = map[nodeID]string{}
	for _, n := range made {
		p.destinations[n.id] = plan.Assignments[n.want.Name]
	}
}

// rescuing pins new workers to hosts that hold volumes and have no node for
// them, as after a replacement that was cut short.
func (p *planner) rescuing(problem placement.Problem, made []*node) placement.Problem {
	bare := p.bareHosts(p.localVolumes(p.volumes, p.datacenter), filter(p.nodes, (*node).exists))
	problem.Groups = slices.Clone(problem.Groups)
	for _, n := range made {
		if len(bare) > 0 && !n.exists() && n.worker() && n.want.Host == "" && p.pins[n.id] == "" {
			group := &problem.Groups[slices.IndexFunc(problem.Groups, func(g placement.Group) bool { return g.Name == n.id.pool })]
			group.Pins = maps.Clone(group.Pins)
			group.Pins[n.want.Name], bare = bare[0], bare[1:]
		}
	}
	return problem
}

func (p *planner) placementProblem(made []*node) placement.Problem {
	settings := p.file.Placement
	problem := placement.Problem{
		Current:              map[string]string{},
		CPUOvercommit:        settings.CPUOvercommit,
		Strategy:             placement.Strategy(settings.Strategy),
		ControlPlanes:        placement.Limits{MaxPerHost: settings.ControlPlanesPerHost, MaxPerDomain: settings.ControlPlanesPerDomain},
		TolerateHostFailures: settings.TolerateHostFailures,
	}
	// Nodes on their way out are not among these: they take room until the new ones run.
	counted := map[int]*node{}
	for _, n := range p.nodes {
		if n.want == nil || !n.exists() {
			continue
		}
		counted[n.vmid()] = n
		if moves := slices.Contains(made, n) && (n.want.Host != "" || p.hostSettings(n.host).Excluded); !moves {
			problem.Current[n.want.Name] = n.host
		}
	}
	for _, h := range p.hosts {
		problem.Hosts = append(problem.Hosts, p.placementHost(h, counted, &problem, len(made) > 0))
	}
	for _, pool := range p.file.Pools {
		problem.Groups = append(problem.Groups, p.placementGroup(pool))
	}
	return problem
}

func (p *planner) hostSettings(name string) spec.Host {
	if i := slices.IndexFunc(p.file.Placement.Hosts, func(h spec.Host) bool { return h.Name == name }); i >= 0 {
		return p.file.Placement.Hosts[i]
	}
	return spec.Host{}
}

// placementHost describes a host, and adds its shared storages to the problem.
func (p *planner) placementHost(h *host, counted map[int]*node, problem *placement.Problem, making bool) placement.Host {
	settings, reserve := p.hostSettings(h.Name), p.file.Placement.ReserveOn(h.Name)
	out := placement.Host{
		Name: h.Name, Offline: !h.Online, Excluded: settings.Excluded, Labels: settings.Labels, Bridges: h.bridges,
		MaxCPUPerVM: h.CPUs,
		Capacity:    placement.Resources{CPU: h.CPUs, Memory: h.Memory, Storage: map[string]int64{}},
		Used:        placement.Resources{Storage: map[string]int64{}},
		Reserve:     placement.Resources{CPU: *reserve.CPU, Memory: int64(*reserve.Memory), Storage: map[string]int64{}},
	}
	if lacks := p.lacksMedia(h); h.Online && lacks != "" && !out.Excluded && making {
		out.Excluded = true
		p.warn("host %s gets no new VM, because it lacks %s", h.Name, lacks)
	}
	for _, guest := range h.guests {
		if !guest.Template && counted[guest.VMID] == nil {
			out.Used.CPU += guest.CPUs
			out.Used.Memory += guest.Memory
		}
	}
	for _, status := range h.storages {
		volumes, named := h.volumes[status.Name]
		if !named || !status.Holds(proxmox.ContentImages) {
			continue
		}
		capacity := int64(float64(status.Total) * p.file.Placement.StorageOvercommit)
		used := usedByOthers(status, volumes, counted)
		if !status.Shared {
			out.Capacity.Storage[status.Name], out.Used.Storage[status.Name] = capacity, used
			out.Reserve.Storage[status.Name] = int64(reserve.Storage[status.Name])
			continue
		}
		i := slices.IndexFunc(problem.SharedStorage, func(s placement.SharedStorage) bool { return s.Name == status.Name })
		if i < 0 {
			i = len(problem.SharedStorage)
			capacity = max(capacity-int64(reserve.Storage[status.Name]), 0)
			problem.SharedStorage = append(problem.SharedStorage, placement.SharedStorage{Name: status.Name, Capacity: capacity, Used: used})
		}
		problem.SharedStorage[i].Hosts = append(problem.SharedStorage[i].Hosts, h.Name)
	}
	return out
}

// usedByOthers counts disks at their full size, since thin ones may grow to it,
// but not templates, which never do. If more than that is really taken, by
// snapshots or backups, it counts that.
func usedByOthers(status proxmox.StorageStatus, volumes []proxmox.Volume, counted map[int]*node) int64 {
	var ours, others int64
	for _, volume := range volumes {
		owner := counted[volume.Owner]
		switch {
		case owner != nil && owner.hasDisk(volume.ID):
			ours += volume.Size
		case volume.Owner != 0 && !strings.HasPrefix(path.Base(volume.ID.Name()), "base"):
			others += volume.Size
		}
	}
	return max(others, status.Used-ours)
}

// hasDisk reports whether a volume is one of the disks that the file gives the node.
func (n *node) hasDisk(volume proxmox.VolumeID) bool {
	if n.vm == nil {
		return true
	}
	for i := range n.want.Disks {
		if disk, _ := n.vm.Disk(diskSlot(i)); disk.Volume == volume {
			return true
		}
	}
	return false
}

// lacksMedia says what keeps a new VM from booting on a host, or "".
func (p *planner) lacksMedia(h *host) string {
	if _, usable := h.storage(p.file.Proxmox.ISOStorage); !usable {
		return "storage " + p.file.Proxmox.ISOStorage
	}
	if iso := proxmox.VolumeID(p.file.Talos.ISO); iso != "" && !h.holds(iso) {
		return string(iso)
	}
	return ""
}

func (p *planner) placementGroup(pool spec.ResolvedPool) placement.Group {
	rules := pool.Placement
	group := placement.Group{
		Name: pool.Name, ControlPlane: pool.Role == spec.ControlPlane, Strategy: placement.Strategy(rules.Strategy),
		Limits: placement.Limits{MaxPerHost: rules.MaxPerHost, MaxPerDomain: rules.MaxPerDomain},
		Hosts:  rules.Hosts, HostSelector: rules.HostSelector, Pins: map[string]string{},
	}
	for _, peer := range rules.Affinity {
		group.Affinity = append(group.Affinity, placement.Peer{Group: peer, Domain: rules.AffinityDomain})
	}
	for _, peer := range rules.AntiAffinity {
		group.AntiAffinity = append(group.AntiAffinity, placement.Peer{Group: peer, Domain: rules.AffinityDomain})
	}
	for _, member := range filter(p.nodes, func(n *node) bool { return n.want != nil && n.id.pool == pool.Name }) {
		n := member.want
		group.VMs = append(group.VMs, n.Name)
		if n.Host != "" {
			group.Pins[n.Name] = n.Host
		} else if host := p.pins[member.id]; host != "" && !member.exists() {
			group.Pins[n.Name] = host
		}
		// The nodes of a pool are of one size and on the same bridges.
		group.Size = placement.Resources{CPU: n.CPU, Memory: n.Memory, Storage: map[string]int64{}}
		for _, disk := range n.Disks {
			group.Size.Storage[disk.Storage] += disk.Size
		}
		for _, nic := range n.NICs {
			group.Bridges = appendNew(group.Bridges, nic.Bridge)
		}
	}
	return group
}
