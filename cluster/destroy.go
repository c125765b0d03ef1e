package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// DestroyOptions configures [Cluster.PlanDestroy].
type DestroyOptions struct {
	// ClusterID stands in for a secrets file that is lost. The error about the
	// missing file gives it.
	ClusterID string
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
	// Claim is namespace/name, where Kubernetes could still tell.
	Claim string `json:"claim,omitempty"`
}

// PlanDestroy plans to remove what is provably this cluster's: its VMs with
// their own disks, its cidata, its tokens and its DNS records. The disks of
// claims stay, and are listed in the plan's Kept.
func (c *Cluster) PlanDestroy(ctx context.Context, opts DestroyOptions) (*Plan, error) {
	return c.newPlan(ctx, opts.ClusterID, (*run).destroy, func(ctx context.Context, p *planner) error {
		if p.clusterID == "" {
			return nil // with no secrets and no VM of its name, there is no such cluster
		}
		for _, guest := range p.unread {
			p.refuse("", "VM %d has this cluster's tag, but its host %s is offline: bring the host back, or remove it and its VMs from Proxmox", guest.VMID, guest.Host)
		}
		p.planLeftovers()
		for _, n := range filter(p.nodes, func(n *node) bool { return n.vm != nil }) {
			p.erasable = []string{n.name()}
			p.planDelete(n)
		}
		p.add(p.planRevoke(ctx))
		p.plan.Kept = p.kept()

		provider, endpoint, err := p.dnsEndpoint()
		if provider == nil {
			return err
		}
		steps, err := dns.PlanRemove(ctx, provider, endpoint)
		if len(steps) > 0 {
			p.step(change.Step{Action: change.Delete, Kind: change.DNS, Name: endpoint.Host, Fields: recordFields(steps)})
		}
		return err
	})
}

func (p *planner) kept() []Kept {
	var kept []Kept
	keep := func(kind KeptKind, volume proxmox.VolumeID, host, claim string) {
		if storage, _ := p.storage(volume.Storage()); storage.Shared {
			host = ""
		}
		if !slices.ContainsFunc(kept, func(k Kept) bool { return k.Name == string(volume) && k.Host == host }) {
			kept = append(kept, Kept{Kind: kind, Name: string(volume), Host: host, Claim: claim})
		}
	}
	for i, volume := range p.volumes {
		if handle, err := csi.HandleOf(&p.volumes[i]); err == nil && handle.Region == p.file.Proxmox.Region {
			claim := ""
			if ref := volume.Spec.ClaimRef; ref != nil {
				claim = ref.Namespace + "/" + ref.Name
			}
			keep(KeptVolume, proxmox.VolumeID(handle.VolumeID()), handle.Zone, claim)
		}
	}
	for _, v := range p.ours {
		for _, volume := range claimDisks(v) {
			keep(KeptVolume, proxmox.VolumeID(volume), v.Ref.Host, "")
		}
	}
	for _, h := range p.hosts {
		for _, storage := range slices.Sorted(maps.Keys(h.volumes)) {
			for _, volume := range h.volumes[storage] {
				switch {
				// Without Kubernetes to ask, any disk of the driver's could be this cluster's.
				case p.kubeErr != nil && volume.Owner == p.file.Addons.CSI.OwnerVMID:
					keep(KeptVolume, volume.ID, h.Name, "")
				case volume.ID == p.bootImage():
					keep(KeptImage, volume.ID, h.Name, "")
				}
			}
		}
	}
	if p.secrets != nil {
		kept = append(kept, Kept{Kind: KeptSecrets, Name: p.secretsPath()})
	}
	slices.SortStableFunc(kept, func(a, b Kept) int { return cmp.Compare(b.Kind, a.Kind) })
	return kept
}

func (r *run) destroy(ctx context.Context) error {
	nodes := r.nodesTo(change.Delete)
	shutDown := func(ctx context.Context, n *node) error {
		r.begin(change.Node, n.name())
		return unlessGone(r.powerOff(ctx, n))
	}
	return inOrder(ctx,
		// The Lease lets another run finish first, and ends with the cluster.
		when(r.seen.kubeErr == nil, r.hold),
		// A shutdown, not a stop: the filesystems of the volumes that are kept must be clean.
		func(ctx context.Context) error { return together(ctx, filter(nodes, (*node).worker), shutDown) },
		func(ctx context.Context) error { r.abandon(); return together(ctx, controlPlanes(nodes), shutDown) },
		r.removeDNS,
		r.revokeTokens,
		r.discardTwins,
		func(ctx context.Context) error {
			return together(ctx, nodes, func(ctx context.Context, n *node) error {
				if err := r.deleteVM(ctx, n); err != nil {
					return err
				}
				r.finish(change.Node, n.name())
				r.onEvent.Report(n.name(), progress.Done, "deleted")
				return nil
			})
		},
		r.sweepCidata,
		r.confirmDestroyed,
	)
}

// confirmDestroyed looks for VMs that another run made while there was no Lease to keep it out.
func (r *run) confirmDestroyed(ctx context.Context) error {
	f, err := r.readVMs(ctx, false)
	if err != nil {
		return err
	}
	if r.claim(f, &findings{locate: r.file.Problem}); len(f.ours) > 0 {
		return fmt.Errorf("another run has made %s (%s), which is still there: %w", f.ours[0], f.ours[0].marker.Node, ErrStalePlan)
	}
	return nil
}

func (r *run) removeDNS(ctx context.Context) error {
	provider, endpoint, err := r.dnsEndpoint()
	if _, planned := r.planned(change.DNS, endpoint.Host); !planned || provider == nil {
		return err
	}
	return r.do(change.DNS, endpoint.Host, "deleted", func() error {
		ctx, cancel := r.taskContext(ctx)
		defer cancel()
		_, err := dns.Remove(ctx, provider, endpoint)
		return err
	})
}
