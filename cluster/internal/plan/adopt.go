package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
)

// The ops that put the cluster's marker and tag on VMs, and take them off.
const (
	Mark   Op = "mark"
	Unmark Op = "unmark"
)

const theMarker = "a line in the VM's notes"

// Adopt plans to mark the VMs that were found without a marker. It warns of all that an apply would then do.
func Adopt(ctx context.Context, in Input) (*Plan, error) {
	p := newPlanner(in)
	if len(p.Ours) == 0 {
		p.Refuse("", "none of the file's nodes (%s) is a Node of this cluster that runs in a VM of this Proxmox", state.Names(p.Nodes))
	}
	for _, n := range lists.Filter(p.Nodes, func(n *state.Node) bool { return n.Unmarked != nil }) {
		p.warnOfLock(n)
		p.checkTags(n, n.Unmarked.Tags, n.VM.Tags)
		summary := "adopt " + n.VM.String()
		if keeps := adopted.Kept(n.Adopted().Keeps).Own(); len(keeps) > 0 {
			summary += "; it keeps its own " + words.List(keeps, "and")
		}
		p.step(change.Step{Action: change.Update, Kind: change.Node, Name: n.Name(), Summary: summary, Fields: []change.Field{
			{Path: "marker", To: theMarker}, {Path: "tag", To: p.want.Tag()},
		}})
	}
	if len(p.plan.Steps) > 0 && p.Err() == nil {
		p.warnOfApply(ctx)
	}
	return p.finish(func() { p.task(Mark, p.plan.Steps) })
}

func (p *planner) warnOfApply(ctx context.Context) {
	for _, node := range p.KubeNodes {
		if p.Node(node.Name) == nil {
			p.Warn("Node %s is not in the file, and is left alone", node.Name)
		}
	}
	next, err := Apply(ctx, p.in)
	if err != nil {
		p.Warn("afterwards, a plan would be refused: %v", err)
		return
	}
	for _, step := range next.Steps {
		var paths []string
		for _, field := range step.Fields {
			paths = append(paths, field.Path)
		}
		if step.Reboots {
			paths = append(paths, "with a reboot")
		}
		p.Warn("the file is not as the cluster is: the next apply would %s", strings.TrimSuffix(fmt.Sprintf("%s (%s)", step, strings.Join(paths, ", ")), " ()"))
	}
}

// Release plans to take the marker and the tag off all of the cluster's VMs.
func Release(in Input) (*Plan, error) {
	p := newPlanner(in)
	for _, guest := range p.Unread {
		p.Refuse("", "VM %d has this cluster's tag, but its host %s is offline: bring the host back", guest.VMID, guest.Host)
	}
	for _, n := range lists.Filter(p.Nodes, func(n *state.Node) bool { return n.VM != nil }) {
		// Only the marker says what is left to do.
		if n.KeptOff() {
			p.Add(p.errKeptOff(n))
		} else if !n.At(marker.Joined) || n.VM.Marker.Reinstall || kube.Cordoned(n.Kube) {
			p.Refuse("", "work on %s is unfinished: first run %s", n.Name(), p.want.Commands.Plugin("apply"))
		}
		p.warnOfLock(n)
		step := change.Step{Action: change.Update, Kind: change.Node, Name: n.Name(), Summary: "release " + n.VM.String(), Fields: []change.Field{{Path: "marker", From: theMarker}}}
		if slices.Contains(n.VM.Tags, p.want.Tag()) {
			step.Fields = append(step.Fields, change.Field{Path: "tag", From: p.want.Tag()})
		}
		p.step(step)
	}
	return p.finish(func() { p.task(Unmark, p.plan.Steps) })
}

// allowErase lets a step that was asked for by name erase a node's data, but for the disks that it was adopted with.
func (p *planner) allowErase(n *state.Node, reason string) {
	if data := guard.AdoptedData(n); len(data) > 0 && !slices.Contains(p.in.EraseDisks, n.Name()) {
		p.Add(&guard.EraseError{Node: n.Name(), Reason: reason, Data: data, Requested: true})
	}
	p.in.EraseDisks = append(slices.Clip(p.in.EraseDisks), n.Name())
}

func bootOrderChange(n *state.Node) []change.Field {
	if order := n.SafeBootOrder(); order != "" {
		return []change.Field{{Path: "vm.boot", From: n.VM.Next().Options["boot"], To: order}}
	}
	return nil
}

// ownLinkSettings describes what an adopted node has on its links, and the file cannot say.
func ownLinkSettings(n *state.Node) (lost []string) {
	if n.Adopted() == nil || n.Adopted().Keeps["links"] == "" || !state.IsConfigured(n) {
		return nil
	}
	if config, err := adopted.Parse(n.Talos.Config); err == nil {
		if more := adopted.ReadNetwork(config, n.VM.VM).More; len(more) > 0 {
			lost = append(lost, "these settings of its links: "+state.List(more))
		}
	}
	return lost
}
