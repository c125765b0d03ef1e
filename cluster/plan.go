package cluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/internal/review"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/snapshot"
)

// Plan is a list of changes, for [Cluster.Apply] to carry out. It holds no
// secret that printing or marshalling would show. Apply refuses it if its Steps are edited.
type Plan struct {
	Cluster string `json:"cluster"`
	// ID is set by [Cluster.Plan]. Two plans have the same one if they would do the
	// same, whichever machine and token made them. It is safe to publish.
	ID string `json:"id,omitempty"`
	// Server is the URL of its Kubernetes API, and Proxmox those of the Proxmox API.
	Server  string   `json:"server"`
	Proxmox []string `json:"proxmox"`
	// Steps is empty when there is nothing to do.
	Steps    []change.Step `json:"steps"`
	Warnings []string      `json:"warnings,omitempty"`
	// Partial is set when a part of the cluster is down or half made, and could not
	// be compared with the file. Plan again after applying this plan, which brings it up.
	Partial bool `json:"partial,omitempty"`
	// Rights are what the Proxmox token needs to carry out the Steps.
	Rights []change.Right `json:"rights,omitempty"`
	// Placement shows how full each host will be, and what its loss would cost.
	Placement *placement.Plan `json:"placement,omitempty"`
	// Kept lists what destroying the cluster leaves behind.
	Kept []Kept `json:"kept,omitempty"`

	made *made
}

// Kept is something that outlives a cluster. It has a Kind and a Name, which is a Proxmox
// volume ID or a path, and where they are known a Host and a Claim.
type Kept = plan.Kept

// The kinds of [Kept]: the disk of a claim, a boot image, and the secrets file.
const (
	KeptVolume  = plan.KeptVolume
	KeptImage   = plan.KeptImage
	KeptSecrets = plan.KeptSecrets
)

// EraseError refuses a plan that would erase the Data of a Node that
// [Options.EraseDisks] does not name. Its Reason says why the VM would be deleted.
type EraseError = guard.EraseError

// request is what a plan was asked for, so that Apply can ask again.
type request struct {
	clusterID string
	// decide reads what else the plan needs into in.Seen, and calls the planner.
	decide func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error)
	// backup and backupSum are those of an etcd restore.
	backup    string
	backupSum [sha256.Size]byte
	// host is the one that is drained, resumed or evacuated.
	host string
	// shells reaches the hosts that volumes move between.
	shells snapshot.Hosts
}

// made is what a plan was made by and from.
type made struct {
	request
	by *Cluster
	// session is closed. Its cluster has the files and variables as the plan read them.
	session *session
	plan    *plan.Plan
}

// Plan compares the file with what exists, and changes nothing.
//
// What stands in the way, such as a missing privilege, storage or bridge, comes
// back as one error that wraps a [*spec.Error] with every problem, and a
// [*placement.Refusal] if there is no room, and an [*EraseError] for each node
// whose data would be lost.
func (c *Cluster) Plan(ctx context.Context) (*Plan, error) {
	p, err := c.newPlan(ctx, request{decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		if err := s.ensureSecrets(); err != nil {
			return nil, err
		}
		if err := s.Compare(ctx, s.seen, s.seen.Nodes[:len(c.file.Nodes)]); err != nil {
			return nil, err
		}
		made := lists.Filter(s.seen.Nodes, func(n *state.Node) bool { return s.seen.NeedsVM(n) || n.Want != nil && n.At(marker.New) })
		if err := s.ReadNeeds(ctx, s.seen, made); err != nil {
			return nil, err
		}
		s.ReadManifests(ctx, s.seen)
		s.ReadForDrains(ctx, s.seen)
		s.ReadDNS(ctx, s.seen, false)
		s.seen.Found.Add(s.planServices(ctx))
		s.seen.Found.Add(s.ReadEarlier(ctx, s.seen))
		in.NewSecrets = s.newSecrets
		return plan.Apply(ctx, in)
	}})
	if err == nil {
		p.ID, err = p.made.session.planID(ctx, p.made.plan)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// PlanReplace plans to make one node again, whether it is healthy or dead. The
// node keeps its name and, unless the file now says otherwise, its host. Its
// own disks are erased; the volumes of claims are not.
func (c *Cluster) PlanReplace(ctx context.Context, name string) (*Plan, error) {
	return c.newPlan(ctx, request{decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		if n := s.seen.Node(name); n != nil && n.Want != nil && s.seen.Bootstrapped() {
			if err := errors.Join(s.Compare(ctx, s.seen, []*state.Node{n}), s.ReadNeeds(ctx, s.seen, []*state.Node{n}), s.ReadWorkloads(ctx, s.seen)); err != nil {
				return nil, err
			}
			s.ReadDNS(ctx, s.seen, false)
		}
		return plan.Replace(ctx, in, name)
	}})
}

// DestroyOptions configures [Cluster.PlanDestroy].
type DestroyOptions struct {
	// ClusterID stands in for a secrets file that is lost. The error about the
	// missing file gives it.
	ClusterID string
}

// PlanDestroy plans to remove what is provably this cluster's: its VMs with
// their own disks, its cidata, its tokens and its DNS records. The disks of
// claims stay, and are listed in the plan's Kept. A record of their claims is left
// in Proxmox, from which [Cluster.Plan] hands them to the next cluster of this name.
func (c *Cluster) PlanDestroy(ctx context.Context, opts DestroyOptions) (*Plan, error) {
	return c.newPlan(ctx, request{clusterID: opts.ClusterID, decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		if s.Want.ID != "" {
			s.seen.Found.Add(s.planRevoke(ctx))
			s.ReadDNS(ctx, s.seen, true)
		}
		s.seen.Found.Add(s.ReadEarlier(ctx, s.seen))
		return plan.Destroy(in)
	}})
}

// PlanEtcdRestore plans to put Kubernetes back to a backup. It erases /var,
// where etcd is, on every control plane, and makes those that are missing or
// dead again. Workers and the driver's volumes are not touched.
//
// It refuses a file that is damaged ([talos.ErrBadSnapshot]) or of another
// cluster ([talos.ErrForeignSnapshot]). Apply refuses one that has changed since.
func (c *Cluster) PlanEtcdRestore(ctx context.Context, path string) (*Plan, error) {
	secrets, err := c.requireSecrets()
	if err != nil {
		return nil, err
	}
	sum, err := secrets.CheckEtcdSnapshot(path)
	if err != nil {
		return nil, fmt.Errorf("cannot restore %s from %s: %w", c.file.Name, path, err)
	}
	return c.newPlan(ctx, request{backup: path, backupSum: sum, decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		if s.Want.ID != secrets.ClusterID() {
			return nil, fmt.Errorf("%s has changed: %w", s.Want.SecretsPath(), ErrStalePlan)
		}
		if s.seen.KubeErr == nil {
			s.seen.Found.Add(s.CheckNoVolumeRestore(ctx))
		}
		made := lists.Filter(state.ControlPlanes(s.seen.Nodes), func(n *state.Node) bool { return n.Want != nil && (!state.IsConfigured(n) || n.At(marker.Leaving)) })
		if err := s.ReadNeeds(ctx, s.seen, made); err != nil {
			return nil, err
		}
		return plan.EtcdRestore(ctx, in, path)
	}})
}

func (c *Cluster) newPlan(ctx context.Context, asked request) (*Plan, error) {
	s, planned, err := c.pinned().makePlan(ctx, asked, nil)
	if err != nil {
		return nil, err
	}
	return &Plan{
		Cluster: c.file.Name, Server: c.file.Kubernetes.Endpoint.URL(), Proxmox: s.PVE.Endpoints(),
		Steps: change.Clone(planned.Steps), Warnings: planned.Warnings, Partial: planned.Partial, Placement: planned.Placement, Kept: planned.Kept,
		Rights: review.Rights(planned.Rights, s.seen.Permissions),
		made:   &made{asked, c, s, planned},
	}, nil
}

// makePlan observes the cluster and plans. New nodes that hosts names stay on those hosts.
func (c *Cluster) makePlan(ctx context.Context, asked request, hosts map[state.ID]string) (*session, *plan.Plan, error) {
	s, err := c.observe(ctx, asked.clusterID)
	if err != nil {
		return nil, nil, err
	}
	defer s.Close()
	in := plan.Input{Want: s.Want, Seen: s.seen, EraseDisks: c.opts.EraseDisks, Hosts: hosts}
	if err := plan.Usable(in); err != nil {
		return nil, nil, err
	}
	planned, err := asked.decide(ctx, s, in)
	if planned != nil {
		c.mask.Steps(planned.Steps)
		c.mask.Texts(planned.Warnings)
	}
	return s, planned, c.mask.Error(err)
}
