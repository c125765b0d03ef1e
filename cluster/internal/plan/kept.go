package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kept"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/topology"
)

// recordStep names the step that records the cluster's volumes.
const recordStep = "volumes"

// planRecord has a destroy record the claims of the disks that it keeps, or says why it cannot.
func (p *planner) planRecord() {
	const unnamed = "the disks of claims are kept, but the next cluster can recover only those that have a snapshot or a backup"
	whole := lists.Filter(p.Earlier.Records, func(r kept.Stored) bool { return r.Whole })
	volumes := lists.Filter(topology.Volumes(p.Volumes), func(v topology.Volume) bool { return kept.Worth(v, p.file.Proxmox.Region) })
	switch {
	case p.KubeErr != nil && !p.Bootstrapped():
	case p.KubeErr != nil && len(whole) > 0:
		last := whole[len(whole)-1]
		p.Warn("Kubernetes cannot be read, so the record of %s stands, with %s; the disk of a claim that was made since is kept without its name",
			last.Time.Format(time.RFC3339), words.Count(len(last.Volumes), "volume"))
	case p.KubeErr != nil && p.want.Secrets == nil:
		p.Warn("without the secrets Kubernetes cannot be read, so nothing records which claim each disk belongs to: %s", unnamed)
	case p.KubeErr != nil:
		p.Warn("Kubernetes cannot be read (%v), so nothing records which claim each disk belongs to: %s; to record them, first bring the cluster up with: %s",
			p.KubeErr, unnamed, p.bringUpCommand())
	case len(volumes) == 0:
	case p.mayRecord() != nil:
		p.Warn("%v: %s", p.mayRecord(), unnamed)
	default:
		p.step(change.Step{Action: change.Create, Kind: change.Record, Name: recordStep,
			Summary: fmt.Sprintf("the claims of %s, for the next cluster named %s", words.Count(len(volumes), "kept disk"), p.file.Name)})
	}
	for _, r := range p.Earlier.Records {
		exists := func(v topology.Volume) bool { return !p.Earlier.Gone[v.Handle] }
		if !slices.ContainsFunc(topology.Volumes(r.Volumes), exists) && p.mayRecord() == nil {
			p.planForget(r, "its disks are gone")
		}
	}
}

// bringUpCommand is apply, unless that would refuse a cluster that is off on purpose.
func (p *planner) bringUpCommand() string {
	switch {
	case p.Stopped():
		return p.want.Commands.Plugin("start")
	case p.checkSwitchedOn() != nil:
		return p.resumeCommand()
	}
	return p.want.Commands.Plugin("apply")
}

func (p *planner) mayRecord() error {
	for _, grant := range rights.RecordVolumes() {
		if err := grant.Check(p.TokenID, p.Permissions); err != nil {
			return err
		}
	}
	return nil
}

// planInherit hands the recorded volumes to the cluster, and then deletes the records.
func (p *planner) planInherit() {
	if p.KubeErr != nil && slices.ContainsFunc(p.Nodes, func(n *state.Node) bool { return n.At(marker.Joined) }) {
		return // the plan that follows can tell which volumes it lacks
	}
	unclaimed := p.Unclaimed()
	if i := slices.IndexFunc(unclaimed, func(v topology.Volume) bool { return v.Region != p.file.Proxmox.Region }); i >= 0 {
		p.Warn("an earlier cluster %s left %s in the region %q; only a cluster with that proxmox.region inherits them",
			p.file.Name, words.Count(len(unclaimed), "disk"), unclaimed[i].Region)
		return
	}
	for _, v := range unclaimed {
		if p.Earlier.Gone[v.Handle] {
			if v.PV.Annotations[topology.AnnotationEarlierCluster] == p.KubeUID {
				continue // it was deleted with its claim
			}
			p.Warn("the disk %s of the earlier cluster's claim %s is gone; only a backup can bring it back", v.VolumeID(), kept.ClaimName(v.PV))
			continue
		}
		p.step(change.Step{Action: change.Create, Kind: change.Volume, Name: v.PV.Name,
			Summary: fmt.Sprintf("the earlier cluster's %s, Released until it is recovered", kept.ClaimName(v.PV))})
	}
	for _, r := range p.Earlier.Records {
		if r.Cluster == p.KubeUID {
			p.planForget(r, "left by a destroy of this cluster, which runs again")
		} else {
			p.planForget(r, "the earlier cluster's volumes, once this one has them")
		}
	}
}

func (p *planner) planForget(r kept.Stored, why string) {
	if !r.Whole {
		why = "only a part of one, which cannot be read; a run was cut short, or one of its users was deleted"
	}
	p.step(change.Step{Action: change.Delete, Kind: change.Record, Name: r.Name, Summary: why})
}

// recordedClaim returns the claim that a record gives for a disk, or "".
func (p *planner) recordedClaim(volume, host string) string {
	for _, r := range slices.Backward(p.Earlier.Records) {
		for _, v := range topology.Volumes(r.Volumes) {
			if v.VolumeID() == volume && (host == "" || v.Shared() || v.Zone == host) {
				return kept.ClaimName(v.PV)
			}
		}
	}
	return ""
}
