package plan

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/proxmox"
)

// place gives each node that is to be made a host.
func (p *planner) place(ctx context.Context, made []*state.Node) {
	for _, h := range lists.Filter(p.Hosts, (*state.Host).Hidden) {
		p.Warn("host %s gets no new VM, because token %s lacks Sys.Audit on /nodes/%[1]s and cannot see how large it is", h.Name, p.TokenID)
	}
	problem := p.placementProblem(made, len(made) > 0)
	plan, err := placement.Solve(ctx, p.pinToVolumes(problem, made), placement.Options{})
	if err != nil {
		plan, err = placement.Solve(ctx, problem, placement.Options{})
	}
	if err != nil {
		if len(made) == 0 && ctx.Err() == nil {
			p.Warn("%v", err)
			return
		}
		p.Add(err)
		if refusal, ok := errors.AsType[*placement.Refusal](err); ok {
			for _, h := range lists.Filter(p.Hosts, func(h *state.Host) bool { return p.whyClosed(h.Name) != "" }) {
				p.Refuse("", "%s", p.whyClosed(h.Name))
			}
			for _, short := range refusal.Short {
				pool := p.file.Pools[slices.IndexFunc(p.file.Pools, func(pool spec.ResolvedPool) bool { return pool.Name == short.Group })]
				p.Refuse(pool.Field, "there is room for %d of the %s of %s", short.Fit, words.Count(short.Wanted, "node"), pool.Name)
			}
		}
		return
	}
	p.plan.Placement = plan
	for _, warning := range plan.Warnings {
		p.Warn("%s", warning.Message)
	}
	p.plan.Hosts = map[state.ID]string{}
	for _, n := range made {
		p.plan.Hosts[n.ID] = plan.Assignments[n.Want.Name]
	}
}

// pinToVolumes pins new workers to hosts that hold volumes and have no node for
// them, as after a replacement that was cut short.
func (p *planner) pinToVolumes(problem placement.Problem, made []*state.Node) placement.Problem {
	bare := guard.LocalVolumes(p.file, p.Volumes, p.Datacenter).BareHosts(lists.Filter(p.Nodes, (*state.Node).Exists))
	problem.Groups = slices.Clone(problem.Groups)
	for _, n := range made {
		if len(bare) > 0 && !n.Exists() && n.Worker() && n.Want.Host == "" && p.in.Hosts[n.ID] == "" {
			group := &problem.Groups[slices.IndexFunc(problem.Groups, func(g placement.Group) bool { return g.Name == n.ID.Pool })]
			group.Pins = maps.Clone(group.Pins)
			group.Pins[n.Want.Name], bare = bare[0], bare[1:]
		}
	}
	return problem
}

// PlacementProblem returns the problem of placing the file's nodes, and what limits the hosts.
func PlacementProblem(in Input) (problem placement.Problem, warnings []string, err error) {
	p := newPlanner(in)
	p.checkResources()
	problem = p.placementProblem(nil, true)
	return problem, p.Warnings, p.Err()
}

// placementProblem excludes the hosts that can get no new VM only if making is set.
func (p *planner) placementProblem(made []*state.Node, making bool) placement.Problem {
	settings := p.file.Placement
	problem := placement.Problem{
		Current:              map[string]string{},
		CPUOvercommit:        settings.CPUOvercommit,
		MemoryOvercommit:     settings.MemoryOvercommit,
		Strategy:             placement.Strategy(settings.Strategy),
		ControlPlanes:        placement.Limits{MaxPerHost: settings.ControlPlanesPerHost, MaxPerDomain: settings.ControlPlanesPerDomain},
		TolerateHostFailures: settings.TolerateHostFailures,
	}
	// Nodes on their way out are not among these: they take room until the new ones run.
	counted := map[int]*state.Node{}
	for _, n := range p.Nodes {
		if n.Want == nil || !n.Exists() {
			continue
		}
		counted[n.VMID()] = n
		if moves := slices.Contains(made, n) && (n.Want.Host != "" || p.hostSettings(n.Host).Excluded || p.isEvacuated(n.Host)); !moves {
			problem.Current[n.Want.Name] = n.Host
		}
	}
	for _, h := range p.Hosts {
		host := p.placementHost(h, counted, &problem, making)
		host.Capacity.Devices, host.Used.Devices = p.hostDevices(h.Name, counted, made)
		problem.Hosts = append(problem.Hosts, host)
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
func (p *planner) placementHost(h *state.Host, counted map[int]*state.Node, problem *placement.Problem, making bool) placement.Host {
	settings, reserve := p.hostSettings(h.Name), p.file.Placement.ReserveOn(h.Name)
	out := placement.Host{
		Name: h.Name, Offline: !h.Online, Excluded: settings.Excluded, Labels: settings.Labels, Bridges: h.Bridges,
		MaxCPUPerVM: h.CPUs,
		Capacity:    placement.Resources{CPU: h.CPUs, Memory: h.Memory, Storage: map[string]int64{}},
		Used:        placement.Resources{Storage: map[string]int64{}},
		Reserve:     placement.Resources{CPU: *reserve.CPU, Memory: int64(*reserve.Memory), Storage: map[string]int64{}},
	}
	if why := p.whyClosed(h.Name); why != "" && !out.Excluded && making {
		if out.Excluded = true; h.Name != p.evacuating {
			p.Warn("%s", why)
		}
	}
	if lacks := p.lacksMedia(h); h.Online && lacks != "" && !out.Excluded && making {
		out.Excluded = true
		p.Warn("host %s gets no new VM, because it lacks %s", h.Name, lacks)
	}
	for _, guest := range h.Guests {
		if !guest.Template && counted[guest.VMID] == nil {
			out.Used.CPU += guest.CPUs
			out.Used.Memory += guest.Memory
		}
	}
	if h.Hidden() {
		// It is taken to be just large enough for what it holds.
		out.Excluded, out.Reserve.CPU, out.Reserve.Memory = true, 0, 0
		for _, guest := range h.Guests {
			if n := counted[guest.VMID]; n != nil {
				guest.CPUs, guest.Memory = n.Want.CPU, n.Want.Memory
			}
			out.Capacity.CPU, out.Capacity.Memory = out.Capacity.CPU+guest.CPUs, out.Capacity.Memory+guest.Memory
		}
	}
	for _, status := range h.Storages {
		volumes, named := h.Volumes[status.Name]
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
func usedByOthers(status proxmox.StorageStatus, volumes []proxmox.Volume, counted map[int]*state.Node) int64 {
	var ours, others int64
	for _, volume := range volumes {
		owner := counted[volume.Owner]
		switch {
		case owner != nil && owner.HasDisk(volume.ID):
			ours += volume.Size
		case volume.Owner != 0 && !strings.HasPrefix(path.Base(volume.ID.Name()), "base"):
			others += volume.Size
		}
	}
	return max(others, status.Used-ours)
}

// lacksMedia says what keeps a new VM from booting on a host, or "".
func (p *planner) lacksMedia(h *state.Host) string {
	if _, usable := h.Storage(p.file.Proxmox.ISOStorage); !usable {
		return "storage " + p.file.Proxmox.ISOStorage
	}
	if iso := proxmox.VolumeID(p.file.Talos.ISO); iso != "" && !h.Holds(iso) {
		return string(iso)
	}
	return ""
}

func (p *planner) placementGroup(pool spec.ResolvedPool) placement.Group {
	rules := pool.Placement
	group := placement.Group{
		Name: pool.Name, ControlPlane: pool.Role == spec.ControlPlane, Strategy: placement.Strategy(rules.Strategy),
		Limits: placement.Limits{MaxPerHost: rules.MaxPerHost, MaxPerDomain: rules.MaxPerDomain},
		Hosts:  rules.Hosts, HostSelector: rules.HostSelector, Pins: map[string]string{}, Sizes: map[string]placement.Resources{},
	}
	for _, peer := range rules.Affinity {
		group.Affinity = append(group.Affinity, placement.Peer{Group: peer, Domain: rules.AffinityDomain})
	}
	for _, peer := range rules.AntiAffinity {
		group.AntiAffinity = append(group.AntiAffinity, placement.Peer{Group: peer, Domain: rules.AffinityDomain})
	}
	for _, member := range lists.Filter(p.Nodes, func(n *state.Node) bool { return n.Want != nil && n.ID.Pool == pool.Name }) {
		n := member.Want
		group.VMs = append(group.VMs, n.Name)
		if n.Host != "" {
			group.Pins[n.Name] = n.Host
		} else if host := p.in.Hosts[member.ID]; host != "" && (!member.Exists() || member.Host == p.evacuating) {
			group.Pins[n.Name] = host
		}
		size := placement.Resources{CPU: n.CPU, Memory: n.Memory, Storage: map[string]int64{}, Devices: p.wantedDevices(n)}
		for _, disk := range n.Disks {
			size.Storage[disk.Storage] += disk.Size
		}
		// The nodes of a pool differ in no more than their CPUs and memory.
		if len(group.VMs) == 1 {
			group.Size = size
		} else if size.CPU != group.Size.CPU || size.Memory != group.Size.Memory {
			group.Sizes[n.Name] = size
		}
		for _, nic := range n.NICs {
			group.Bridges = lists.AppendNew(group.Bridges, nic.Bridge)
		}
		for _, device := range desired.Devices(n.VMOptions) {
			hosts, _ := p.hostsWith(device)
			if len(group.Hosts) > 0 && len(hosts) > 0 {
				if hosts = lists.Filter(hosts, func(h string) bool { return slices.Contains(group.Hosts, h) }); len(hosts) == 0 {
					p.Refuse(pool.Field, "none of the hosts that %s may use has a device of the mapping %s", pool.Name, device.Mapping)
				}
			}
			if len(hosts) > 0 {
				group.Hosts = hosts
			}
		}
	}
	return group
}

func (p *planner) planImages(made []*state.Node) {
	var planned []string
	for _, n := range p.Nodes {
		if n.Want == nil || !n.At(marker.New) && !slices.Contains(made, n) {
			continue
		}
		h := p.Host(cmp.Or(p.plan.Hosts[n.ID], n.Host))
		if h == nil && p.file.Talos.ISO == "" {
			// Placement has failed, but the error should name every missing privilege.
			p.downloads = lists.AppendNew(p.downloads, "")
		}
		if h == nil || h.Holds(p.want.BootImage(n.Want)) || p.file.Talos.ISO != "" {
			continue
		}
		if name := p.want.ImageStep(p.Datacenter, n.Want, h.Name); !slices.Contains(planned, name) {
			planned, p.downloads = append(planned, name), lists.AppendNew(p.downloads, h.Name)
			p.step(change.Step{Action: change.Create, Kind: change.Image, Name: name, Summary: "download " + string(p.want.BootImage(n.Want))})
		}
	}
}
