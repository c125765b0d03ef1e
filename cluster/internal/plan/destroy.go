package plan

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// Destroy plans to remove all that is provably the cluster's.
func Destroy(in Input) (*Plan, error) {
	p := newPlanner(in)
	for _, guest := range p.Unread {
		p.Refuse("", "VM %d has this cluster's tag, but its host %s is offline: bring the host back, or remove it and its VMs from Proxmox", guest.VMID, guest.Host)
	}
	p.planRecord()
	p.planLeftovers()
	for _, n := range lists.Filter(p.Nodes, func(n *state.Node) bool { return n.VM != nil }) {
		p.allowErase(n, "the cluster is destroyed")
		p.planDelete(n)
	}
	p.step(p.Services.Tokens...)
	if len(p.DNS.Fields) > 0 {
		p.step(change.Step{Action: change.Delete, Kind: change.DNS, Name: p.file.Kubernetes.Endpoint.Host, Fields: p.DNS.Fields})
	}
	if p.want.ID != "" { // with no secrets and no VM of its name, there is no such cluster
		p.plan.Kept = p.kept()
	}
	return p.finish(func() {
		twins, nodes := p.split(p.stepsOf(change.Node), func(n *state.Node) bool { return n == nil })
		p.task(SaveRecord, p.stepsOf(change.Record, change.Create))
		p.task(DeleteRecords, p.stepsOf(change.Record, change.Delete))
		p.task(ShutDown, nodes)
		p.task(RemoveDNS, p.stepsOf(change.DNS))
		p.task(ApplyTokens, p.Services.Tokens)
		p.task(DeleteTwins, twins)
		p.task(DeleteVMs, nodes)
		p.task(DeleteISOs, p.stepsOf(change.Image))
		p.always(ConfirmDestroyed)
	})
}

// KeptKind is what sort of thing outlives a cluster.
type KeptKind string

// The disk of a claim, a boot image, and the secrets file.
const (
	KeptVolume  KeptKind = "volume"
	KeptImage   KeptKind = "image"
	KeptSecrets KeptKind = "secrets"
)

// Kept is something that outlives a cluster.
type Kept struct {
	Kind KeptKind `json:"kind"`
	// Name is a Proxmox volume ID, or a path.
	Name string `json:"name"`
	// Host is empty for what is on a shared storage, or not in Proxmox.
	Host string `json:"host,omitempty"`
	// Claim is namespace/name, where Kubernetes or a record could still tell.
	Claim string `json:"claim,omitempty"`
}

func (p *planner) kept() []Kept {
	var kept []Kept
	keep := func(kind KeptKind, volume proxmox.VolumeID, host, claim string) {
		if storage, _ := p.Storage(volume.Storage()); storage.Shared {
			host = ""
		}
		if kind == KeptVolume && claim == "" {
			claim = p.recordedClaim(string(volume), host)
		}
		if !slices.ContainsFunc(kept, func(k Kept) bool { return k.Name == string(volume) && k.Host == host }) {
			kept = append(kept, Kept{Kind: kind, Name: string(volume), Host: host, Claim: claim})
		}
	}
	for _, v := range topology.Volumes(p.Volumes) {
		if v.Region == p.file.Proxmox.Region {
			keep(KeptVolume, proxmox.VolumeID(v.VolumeID()), v.Zone, v.Claim())
		}
	}
	for _, v := range p.Ours {
		for _, volume := range state.ClaimDisks(v) {
			keep(KeptVolume, proxmox.VolumeID(volume), v.Ref.Host, "")
		}
	}
	var images []proxmox.VolumeID
	for i := range p.file.Nodes {
		images = lists.AppendNew(images, p.want.BootImage(&p.file.Nodes[i]))
	}
	for _, h := range p.Hosts {
		for _, storage := range slices.Sorted(maps.Keys(h.Volumes)) {
			for _, volume := range h.Volumes[storage] {
				switch {
				// Without Kubernetes to ask, any disk of the driver's could be this cluster's.
				case p.KubeErr != nil && volume.Owner == p.file.Addons.CSI.OwnerVMID:
					keep(KeptVolume, volume.ID, h.Name, "")
				case slices.Contains(images, volume.ID):
					keep(KeptImage, volume.ID, h.Name, "")
				}
			}
		}
	}
	if p.want.Secrets != nil {
		kept = append(kept, Kept{Kind: KeptSecrets, Name: p.want.SecretsPath()})
	}
	slices.SortStableFunc(kept, func(a, b Kept) int { return cmp.Compare(b.Kind, a.Kind) })
	return kept
}
