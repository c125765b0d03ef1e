package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/placement"
)

// standsInFor returns the file's node whose place a stand-in takes, or nil.
func (e *evacuation) standsInFor(standIn *state.Node) *state.Node {
	return lists.Find(e.Nodes, func(n *state.Node) bool { return n.Want != nil && n.Want.Name == standIn.VM.Marker.StandsInFor })
}

// planStandIns goes on with the stand-ins of an earlier run, and adds those that are lacking.
func (e *evacuation) planStandIns(ctx context.Context) {
	e.Nodes = slices.Clone(e.Nodes)
	for _, old := range slices.Clone(e.surplus) {
		n := e.standsInFor(old)
		if n == nil || old.At(marker.Leaving) || old.KeptOff() {
			continue
		}
		if want, err := e.spareFor(n, func(id state.ID) bool { return id == old.ID }); err == nil {
			standIn := new(*old)
			standIn.Want, standIn.StandsInFor = want, n.Want.Name
			e.Nodes[slices.Index(e.Nodes, old)], e.surplus = standIn, state.Without(e.surplus, []*state.Node{old})
			e.checkDeletion(standIn, "it only stands in for "+n.Want.Name)
			e.addStandIn(standIn, standIn.VM.String())
		}
	}
	for _, n := range e.moving {
		has := slices.ContainsFunc(e.standIns, func(standIn *state.Node) bool { return standIn.StandsInFor == n.Want.Name })
		// A control plane that is down is made again before all else.
		if has || !n.At(marker.Joined) || n.ControlPlane() && !n.EtcdHealthy() {
			continue
		}
		if err := e.planStandIn(ctx, n); err != nil {
			e.lacking = append(e.lacking, fmt.Sprintf("no node stands in for %s while it is made again: %v", n.Name(), err))
		}
	}
}

func (e *evacuation) planStandIn(ctx context.Context, n *state.Node) error {
	switch {
	case len(desired.Devices(n.Want.VMOptions)) > 0:
		return errors.New("it would hold the devices that the new VM needs")
	case len(n.Want.Disks) > 1:
		return errors.New("its extra disks would be filled and then erased")
	case n.ControlPlane() && len(e.file.ControlPlanes()) == 1 && e.file.Kubernetes.Endpoint.VIP == "":
		return errors.New("without a VIP, the endpoint would not lead to it")
	}
	want, err := e.spareFor(n, func(id state.ID) bool {
		return !slices.ContainsFunc(e.Nodes, func(other *state.Node) bool { return other.ID == id })
	})
	if err != nil {
		return fmt.Errorf("the file allows no further node: %s", err.Error()) // as text, since the file is valid as it is
	}
	host, size := e.plan.Hosts[n.ID], placement.Resources{CPU: want.CPU, Memory: want.Memory, Storage: map[string]int64{want.Disks[0].Storage: want.Disks[0].Size}}
	problem := e.room
	problem.Groups = []placement.Group{{Name: want.Pool, VMs: []string{want.Name}, Size: size, Pins: map[string]string{want.Name: host}}}
	if _, err := placement.Solve(ctx, problem, placement.Options{}); err != nil {
		if refusal, ok := errors.AsType[*placement.Refusal](err); ok {
			return fmt.Errorf("%s has no room for both: %s", host, refusal.Reason)
		}
		return err
	}
	occupy(&e.room, host, size)
	standIn := &state.Node{ID: state.ID{Pool: want.Pool, Index: want.Index}, Want: want, StandsInFor: n.Want.Name}
	e.Nodes, e.plan.Hosts[standIn.ID] = append(e.Nodes, standIn), host
	e.checkVacant(standIn)
	e.addStandIn(standIn, e.describeNew(standIn))
	return nil
}

func (e *evacuation) addStandIn(n *state.Node, description string) {
	e.standIns = append(e.standIns, n)
	e.step(change.Step{Action: change.Create, Kind: change.Node, Name: n.Name(), Summary: "stands in for " + n.StandsInFor + ", and is deleted at the end: " + description})
}

// spareFor returns the first node beyond the count of n's pool that fits, made to take n's pods.
func (e *evacuation) spareFor(n *state.Node, fits func(state.ID) bool) (*spec.Node, error) {
	for extra := 1; extra <= 2*len(e.Nodes); extra++ {
		spare, err := e.file.Spare(n.ID.Pool, extra)
		if err != nil {
			return nil, err
		}
		if fits(state.ID{Pool: spare.Pool, Index: spare.Index}) {
			spare.Host, spare.CPU, spare.Memory, spare.Labels, spare.Taints = "", n.Want.CPU, n.Want.Memory, n.Want.Labels, n.Want.Taints
			return &spare, nil
		}
	}
	return nil, errors.New("the pool has no such node")
}
