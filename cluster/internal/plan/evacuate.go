package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/placement"
)

// The further ops of emptying a host.
const (
	// MoveVolumes moves the claims of one pod to another host.
	MoveVolumes Op = "move"
	// Dismiss removes stand-ins for good.
	Dismiss Op = "dismiss"
)

// evacuation is the plan to empty a host.
//
// A node's name and addresses are the file's, so its new VM cannot run beside the old one.
// A stand-in does: one more node of the pool, on the new host, for as long as it takes.
// All that is left to do can be seen, so a run that was cut short is planned like any other.
type evacuation struct {
	*planner
	host string
	// moving are the file's nodes on the host, and dropped those there that it no longer has.
	moving, dropped []*state.Node
	// missing nodes have no VM, and unfinished ones have yet to join on another host.
	missing, unfinished []*state.Node
	// standIns are in use, and surplus were left by an earlier run.
	standIns, surplus []*state.Node
	// lacking says, for each node that gets no stand-in, why.
	lacking []string
	groups  []*claimGroup
	// room is what the hosts have left once every node is placed.
	room placement.Problem
}

// Evacuate plans to move all nodes and volumes off a host, and to put none there again.
func Evacuate(ctx context.Context, in Input, host string) (*Plan, error) {
	e := &evacuation{planner: newPlanner(in), host: host}
	if err := e.survey(); err != nil {
		return nil, err
	}
	made := slices.Concat(e.moving, e.missing)
	e.chooseHosts(ctx, made)
	if slices.ContainsFunc(e.Nodes, func(n *state.Node) bool { return n.VM != nil && !slices.Contains(n.VM.Marker.Evacuated, host) }) {
		e.step(change.Step{Action: change.Update, Kind: change.Host, Name: host, Summary: "it gets no new VM from now on"})
	}
	if len(made)+len(e.groups)+len(e.unfinished) > 0 {
		if e.makeRoom(ctx, made); e.Err() != nil {
			return nil, e.Err()
		}
		e.room = e.roomLeft(made)
		e.planStandIns(ctx)
		e.placeVolumes(ctx)
	}
	e.checkJoiningTalos(made...)
	e.planNodes()
	e.checkAddresses()
	e.checkMaintenance()
	e.warnOfDrains()
	e.planDNS()
	// By the time that a node goes, these have moved.
	e.Volumes = e.volumesThatStay()
	e.checkRemovals()
	e.Volumes = in.Seen.Volumes
	for _, why := range e.lacking {
		if e.Warn("%s", why); e.Err() != nil {
			e.Refuse("", "%s", why)
		}
	}
	e.plan.seen = &e.Cluster
	return e.finish(e.order)
}

// survey sorts the nodes and volumes, and refuses what no plan could mend.
func (e *evacuation) survey() error {
	h, err := e.findHost(e.host)
	switch {
	case err != nil:
		return err
	case e.checkSwitchedOn() != nil:
		return e.checkSwitchedOn()
	case !h.Online:
		return fmt.Errorf("host %s is offline, so its volumes cannot be read, and its VMs would come back: bring it back or, if it is gone for good, remove it and its VMs from Proxmox and run: %s",
			e.host, e.want.Commands.Plugin("apply"))
	case e.KubeErr != nil:
		return fmt.Errorf("host %s cannot be emptied while Kubernetes is down: %w", e.host, e.KubeErr)
	}
	e.evacuating = e.host
	for _, n := range e.Nodes {
		switch {
		case n.Want != nil && n.Want.Host == e.host:
			e.Refuse(n.Want.Field, "the file pins %s to %s: take its host out, or name another", n.Want.Name, e.host)
		case !n.Exists():
			e.missing = append(e.missing, n)
		case n.Host == e.host && n.Want != nil:
			e.moving = append(e.moving, n)
		case n.Host == e.host:
			e.dropped = append(e.dropped, n)
		case n.Want != nil && n.At(marker.New):
			e.unfinished = append(e.unfinished, n)
		case n.Want == nil && n.VM != nil && n.VM.Marker.StandsInFor != "":
			e.surplus = append(e.surplus, n)
		}
	}
	for _, pool := range e.file.Pools {
		if pool.Count > 0 && slices.Equal(pool.Placement.Hosts, []string{e.host}) {
			e.Refuse(pool.Field+".placement.hosts", "the file pins %s to %s: list another host", pool.Name, e.host)
		}
	}
	down := lists.Filter(state.ControlPlanes(e.Nodes), func(n *state.Node) bool {
		return n.Host != e.host && (n.Unread != nil || n.At(marker.Joined)) && !n.EtcdHealthy() && !n.KeptOff()
	})
	if joining := state.ControlPlanes(e.moving); len(down) > 0 && len(joining) > 0 {
		e.Refuse("", "%s cannot move while %s is down, since etcd would take no new member: fix, replace or remove that first", state.Names(joining), state.Names(down))
	}
	e.groupClaims()
	return e.Err()
}

// chooseHosts pins the nodes to hosts that also have room for their volumes. If it
// finds none, the nodes are placed without, and the refusal names what does not fit.
func (e *evacuation) chooseHosts(ctx context.Context, made []*state.Node) {
	hosts := map[state.ID]string{}
	maps.Copy(hosts, e.in.Hosts)
	for _, standIn := range e.surplus {
		// Volumes may have moved to it already.
		if n := e.standsInFor(standIn); slices.Contains(made, n) {
			hosts[n.ID] = standIn.Host
		}
	}
	if e.in.Hosts = hosts; len(made) == 0 || len(e.groups) == 0 {
		return
	}
	problem := e.problemWithVolumeStorages(made)
	for _, g := range lists.Filter(e.groups, func(g *claimGroup) bool { return g.to == "" }) {
		group := g.placementGroup()
		if n := lists.Find(e.moving, func(n *state.Node) bool { return g.fits([]corev1.Node{e.asItWillBe(n)}, nil) == nil }); n != nil {
			group.Affinity = []placement.Peer{{Group: n.ID.Pool}}
		}
		problem.Groups = append(problem.Groups, group)
	}
	if plan, err := placement.Solve(ctx, problem, placement.Options{}); err == nil {
		for _, n := range made {
			hosts[n.ID] = plan.Assignments[n.Want.Name]
		}
	}
}

// roomLeft returns the hosts with all of the file's nodes counted as other guests.
func (e *evacuation) roomLeft(made []*state.Node) placement.Problem {
	problem := e.problemWithVolumeStorages(made)
	room := problem
	room.Groups, room.Current, room.TolerateHostFailures, room.Strategy = nil, nil, 0, placement.Balance
	for _, group := range problem.Groups {
		for _, vm := range group.VMs {
			size, own := group.Sizes[vm]
			if !own {
				size = group.Size
			}
			host := problem.Current[vm]
			if host == "" {
				host = e.plan.Placement.Assignments[vm]
			}
			occupy(&room, host, size)
		}
	}
	return room
}

func occupy(room *placement.Problem, host string, size placement.Resources) {
	h := &room.Hosts[slices.IndexFunc(room.Hosts, func(h placement.Host) bool { return h.Name == host })]
	h.Used.CPU, h.Used.Memory = h.Used.CPU+size.CPU, h.Used.Memory+size.Memory
	for storage, bytes := range size.Storage {
		if _, local := h.Capacity.Storage[storage]; local {
			h.Used.Storage[storage] += bytes
		} else if i := slices.IndexFunc(room.SharedStorage, func(s placement.SharedStorage) bool { return s.Name == storage }); i >= 0 {
			room.SharedStorage[i].Used += bytes
		}
	}
}

func (e *evacuation) planNodes() {
	for _, n := range slices.Concat(e.missing, e.unfinished) {
		e.planNode(n, state.Diff{})
	}
	for _, n := range e.moving {
		e.planReplace(n, "host "+e.host+" is emptied")
	}
	for _, n := range e.dropped {
		e.planDelete(n)
	}
	for _, n := range e.surplus {
		e.checkDeletion(n, "it only stood in for "+n.VM.Marker.StandsInFor)
		e.step(change.Step{Action: change.Delete, Kind: change.Node, Name: n.Name(), Summary: "it stood in for " + n.VM.Marker.StandsInFor + ": " + n.VM.String() + ", with " + ownDisks(n.VM)})
	}
}

func (e *evacuation) stepsFor(nodes ...[]*state.Node) []change.Step {
	steps, _ := e.split(e.stepsOf(change.Node), func(n *state.Node) bool { return slices.Contains(slices.Concat(nodes...), n) })
	return steps
}

func (e *evacuation) order() {
	e.task(CloseHost, e.stepsOf(change.Host))
	// etcd takes no new member while one is down.
	blocks := func(n *state.Node) bool { return n.ControlPlane() && !n.EtcdHealthy() }
	deletedFirst, deletes := e.split(e.stepsFor(e.dropped), blocks)
	dismissedFirst, dismissed := e.split(e.stepsFor(e.surplus), blocks)
	replacedFirst, replaces := e.split(e.stepsFor(e.moving), blocks)
	e.task(Remove, deletedFirst, dismissedFirst, replacedFirst)

	added, standIns := slices.Concat(replacedFirst, e.stepsFor(e.missing, e.unfinished)), e.stepsFor(e.standIns)
	e.task(BringUp, e.imagesFor(slices.Concat(added, standIns)), added, standIns)
	e.task(Join, added, standIns)
	e.task(AwaitReady, standIns)
	e.task(Finish, added)

	for _, g := range e.groups {
		e.task(MoveVolumes, g.steps)
	}
	// So that no pod has to move twice. Any earlier, a move that is rolled back would leave its pods with no node.
	e.task(Cordon, deletes, replaces)
	e.task(Remove, slices.Concat(e.split(deletes, (*state.Node).Worker)))
	for one := range slices.Chunk(replaces, 1) {
		e.task(Remove, one)
		e.task(BringUp, e.imagesFor(one), one)
		e.task(Join, one)
		e.task(Finish, one)
	}
	e.task(PointDNS, e.stepsOf(change.DNS))
	e.task(Dismiss, slices.Concat(e.split(slices.Concat(standIns, dismissed), (*state.Node).Worker)))
	if e.file.Kubernetes.Endpoint.VIP != "" && len(state.ControlPlanes(e.nodesTo())) > 0 {
		e.always(CheckVIP)
	}
}
