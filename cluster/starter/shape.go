package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/proxmox"
)

// shape is the nodes of a cluster.
type shape struct {
	ControlPlanes, Workers pool
}

type pool struct {
	Count, CPU   int
	Memory, Disk spec.Size
}

// shapes lists what is proposed, best first.
var shapes = []shape{
	{pool{3, 2, 4 * spec.GiB, 32 * spec.GiB}, pool{3, 4, 8 * spec.GiB, 64 * spec.GiB}},
	{pool{3, 2, 4 * spec.GiB, 20 * spec.GiB}, pool{3, 2, 4 * spec.GiB, 32 * spec.GiB}},
	{ControlPlanes: pool{3, 2, 4 * spec.GiB, 32 * spec.GiB}},
	{pool{1, 2, 4 * spec.GiB, 32 * spec.GiB}, pool{2, 4, 8 * spec.GiB, 64 * spec.GiB}},
	{pool{1, 2, 4 * spec.GiB, 20 * spec.GiB}, pool{2, 2, 4 * spec.GiB, 32 * spec.GiB}},
	{pool{1, 2, 2 * spec.GiB, 16 * spec.GiB}, pool{1, 2, 4 * spec.GiB, 20 * spec.GiB}},
	{ControlPlanes: pool{1, 2, 4 * spec.GiB, 20 * spec.GiB}},
}

// chooseShape takes the best shape that fits on any storage, and the best storage for it.
func (d *draft) chooseShape(ctx context.Context, pve *proxmox.Client, s *site, disks []offer) error {
	if d.Storage != "" {
		disks = slices.DeleteFunc(slices.Clone(disks), func(o offer) bool { return o.Name != d.Storage })
	}
	problem, err := d.room(ctx, pve, s, disks)
	if err != nil {
		return err
	}
	var refusal error
	for _, candidate := range shapes {
		for i, storage := range disks {
			problem.Groups = d.groups(candidate, storage.Name)
			plan, err := placement.Solve(ctx, problem, placement.Options{})
			if err == nil {
				d.accept(candidate, storage.Name, plan)
				return nil
			}
			if _, refused := errors.AsType[*placement.Refusal](err); !refused {
				return err
			}
			if i == 0 {
				refusal = err
			}
		}
	}
	return fmt.Errorf("there is no room for even one small node: %w", refusal)
}

func (d *draft) accept(chosen shape, storage string, plan *placement.Plan) {
	d.Shape, d.Storage = chosen, storage
	used := map[string]bool{}
	for _, host := range plan.Assignments {
		used[host] = true
	}
	d.hosts = len(used)
	if chosen.ControlPlanes.Count == 1 {
		d.note("Fewer than three hosts have room for a control plane, so there is only one. While it is down, so is the API.")
	}
	if chosen.Workers.Count == 0 {
		d.note("There is no room for workers, so pods run on the control planes.")
	}
}

func (d *draft) groups(s shape, storage string) []placement.Group {
	group := func(name string, p pool) placement.Group {
		return placement.Group{
			Name: name, Count: p.Count, ControlPlane: name == "cp", Bridges: []string{d.Bridge},
			Size: placement.Resources{CPU: p.CPU, Memory: int64(p.Memory), Storage: map[string]int64{storage: int64(p.Disk)}},
		}
	}
	return []placement.Group{group("cp", s.ControlPlanes), group("worker", s.Workers)}
}

// defaultPlacement returns the rules that a file with no placement section is planned by.
func defaultPlacement() (spec.Placement, error) {
	resolved, err := (&spec.Cluster{Metadata: spec.Metadata{Name: "defaults"}, Spec: spec.ClusterSpec{
		Talos:      spec.Talos{Version: talosVersion},
		Kubernetes: spec.Kubernetes{Version: kubernetesVersion, Endpoint: spec.Endpoint{Host: "api"}},
		Nodes:      []spec.SingleNode{{Name: "cp", Role: spec.ControlPlane}},
	}}).Resolve()
	if err != nil {
		return spec.Placement{}, err
	}
	return resolved.Placement, nil
}

// room describes the hosts to the solver, with no groups yet.
func (d *draft) room(ctx context.Context, pve *proxmox.Client, s *site, disks []offer) (placement.Problem, error) {
	rules, err := defaultPlacement()
	if err != nil {
		return placement.Problem{}, err
	}
	problem := placement.Problem{CPUOvercommit: rules.CPUOvercommit}
	for _, h := range s.hosts {
		_, holdsISOs := h.storage(d.ISOStorage)
		out := placement.Host{
			Name: h.Name, MaxCPUPerVM: h.CPUs, Excluded: !holdsISOs,
			Capacity: placement.Resources{CPU: h.CPUs, Memory: h.Memory, Storage: map[string]int64{}},
			Used:     placement.Resources{Storage: map[string]int64{}},
			Reserve:  placement.Resources{CPU: *rules.Reserve.CPU, Memory: int64(*rules.Reserve.Memory)},
		}
		for _, bridge := range h.bridges {
			out.Bridges = append(out.Bridges, bridge.Name)
		}
		for _, guest := range h.guests {
			if !guest.Template {
				out.Used.CPU += guest.CPUs
				out.Used.Memory += guest.Memory
			}
		}
		for _, o := range disks {
			storage, ok := h.storage(o.Name)
			if !ok {
				continue
			}
			if i := slices.IndexFunc(problem.SharedStorage, func(s placement.SharedStorage) bool { return s.Name == o.Name }); i >= 0 {
				problem.SharedStorage[i].Hosts = append(problem.SharedStorage[i].Hosts, h.Name)
				continue
			}
			used, err := h.promised(ctx, pve, storage)
			if err != nil {
				return problem, err
			}
			if storage.Shared {
				problem.SharedStorage = append(problem.SharedStorage, placement.SharedStorage{Name: o.Name, Capacity: storage.Total, Used: used, Hosts: []string{h.Name}})
			} else {
				out.Capacity.Storage[o.Name], out.Used.Storage[o.Name] = storage.Total, used
			}
		}
		problem.Hosts = append(problem.Hosts, out)
	}
	return problem, nil
}
