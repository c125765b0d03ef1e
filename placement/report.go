package placement

import (
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// plan puts a finished state into the caller's words.
func (c *compiled) plan(s *model.State, budget model.Budget) *Plan {
	plan := &Plan{Assignments: make(map[string]string, len(c.vms)), Hosts: make([]HostUsage, len(c.Hosts))}
	for v, vm := range c.vms {
		plan.Assignments[vm.name] = c.Hosts[s.HostOf[v]].Name
	}
	for name := range c.Current {
		if _, wanted := plan.Assignments[name]; !wanted {
			plan.Removed = append(plan.Removed, name)
		}
	}
	slices.SortFunc(plan.Removed, compareNames)
	for h := range c.Hosts {
		plan.Hosts[h] = c.hostUsage(h, slices.Sorted(slices.Values(s.On[h])))
	}
	for _, storage := range c.SharedStorage {
		if plan.SharedStorage == nil {
			plan.SharedStorage = map[string]Usage{}
		}
		plan.SharedStorage[storage.Name] = c.sharedUsage(storage)
	}
	plan.HostLoss = c.hostLosses(s, budget)
	plan.Warnings = slices.Concat(c.hostWarnings(plan), c.ruleWarnings(plan), c.lossWarnings(plan))
	return plan
}

func (c *compiled) hostUsage(h int, vms []int) HostUsage {
	host := c.Hosts[h]
	hu := HostUsage{Name: host.Name, Offline: host.Offline, Excluded: host.Excluded}
	for _, v := range vms {
		hu.VMs = append(hu.VMs, c.vms[v].name)
	}
	for _, r := range c.dims {
		u := c.usage(host, r)
		for _, v := range vms {
			u.add(r.of(c.vms[v].size), c.model.VMs[v].Host != model.None)
		}
		switch {
		case r == cpu:
			hu.CPU = u
		case r == memory:
			hu.Memory = u
		case u == Usage{}:
		case r.device != "":
			hu.Devices = withUsage(hu.Devices, r.device, u)
		default:
			hu.Storage = withUsage(hu.Storage, r.storage, u)
		}
	}
	return hu
}

func withUsage(usages map[string]Usage, name string, u Usage) map[string]Usage {
	if usages == nil {
		return map[string]Usage{name: u}
	}
	usages[name] = u
	return usages
}

func (hu HostUsage) of(r resource) Usage {
	switch r {
	case cpu:
		return hu.CPU
	case memory:
		return hu.Memory
	}
	if r.device != "" {
		return hu.Devices[r.device]
	}
	return hu.Storage[r.storage]
}

func (c *compiled) hostLosses(s *model.State, budget model.Budget) []HostLoss {
	members, running := 0, 0
	for h, n := range s.ControlPlanes {
		if members += int(n); !c.Hosts[h].Offline {
			running += int(n)
		}
	}
	var losses []HostLoss
	failover := search.Failovers(s, budget)
	for h, host := range c.Hosts {
		if host.Offline || len(s.On[h]) == 0 {
			continue
		}
		left := running - int(s.ControlPlanes[h])
		loss := HostLoss{Host: host.Name, ControlPlanes: members, ControlPlanesLeft: left, KeepsQuorum: members == 0 || 2*left > members}
		for _, v := range slices.Sorted(slices.Values(s.On[h])) {
			if failover[v] == model.None {
				loss.NoRoom = append(loss.NoRoom, c.vms[v].name)
				continue
			}
			if loss.Failover == nil {
				loss.Failover = make(map[string]string, len(s.On[h]))
			}
			loss.Failover[c.vms[v].name] = c.Hosts[failover[v]].Name
		}
		losses = append(losses, loss)
	}
	return losses
}

// lossWarnings leaves out what cannot be helped: a lone control plane is no
// surprise to the person who asked for one.
func (c *compiled) lossWarnings(plan *Plan) (warnings []Warning) {
	for _, loss := range plan.HostLoss {
		if !loss.KeepsQuorum && loss.ControlPlanes > 1 {
			warnings = append(warnings, Warning{Constraint: Quorum, Host: loss.Host, Message: fmt.Sprintf(
				"losing %s would leave %d of %d control planes, so etcd would lose quorum and the Kubernetes API would stop",
				loss.Host, loss.ControlPlanesLeft, loss.ControlPlanes)})
		}
		if c.TolerateHostFailures > 0 && len(loss.NoRoom) > 0 {
			warnings = append(warnings, Warning{Constraint: HostFailure, Host: loss.Host, VMs: loss.NoRoom, Message: fmt.Sprintf(
				"losing %s would leave no room for %s, although one host failure is to be tolerated", loss.Host, list(loss.NoRoom))})
		}
	}
	return warnings
}
