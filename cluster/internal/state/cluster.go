// Package state holds a cluster as it was observed: plain values, which contact nothing.
package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/blang/semver/v4"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/addresses"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/talos"
)

// Cluster is a cluster as it was found.
type Cluster struct {
	*Datacenter
	*Guests
	// Nodes has those of the file, in its order, and then those that it no longer has.
	Nodes []*Node
	// Twins are second VMs of a node, which two runs made at once and which never start.
	Twins []*VM

	// Found has what makes it unsafe to act on these values, and warnings.
	Found Findings
	// LacksReadRights is set when the token may not see all that a plan depends on.
	LacksReadRights bool

	// Members is empty when etcd has no quorum.
	Members []talos.EtcdMember
	// KubeErr says why Kubernetes could not be read.
	KubeErr    error
	KubeNodes  []corev1.Node
	Volumes    []corev1.PersistentVolume
	ProxyImage string
	// Flannel is set if the cluster runs it.
	Flannel bool

	// The rest is read only for the plans that need it.

	// Diffs says how each of the file's nodes differs from it.
	Diffs map[ID]Diff
	// Pods has those that have not ended, and Budgets their disruption budgets.
	Pods     []corev1.Pod
	Budgets  []policyv1.PodDisruptionBudget
	CronJobs []batchv1.CronJob
	// Operations are those on volumes.
	Operations []Operation
	// Addresses are those that other VMs use.
	Addresses []addresses.Use
	// OutdatedManifests is how the cluster differs from Talos's own manifests.
	OutdatedManifests []change.Field
	DNS               DNS
	Services          Services
	Earlier           Earlier
	// KubeUID is that of kube-system, and is read only if there are records.
	KubeUID string
}

// DNS is how the endpoint's records differ from what they should be.
type DNS struct {
	// Managed is set if the cluster keeps the records, and they could be read.
	Managed bool
	Fields  []change.Field
	// Unknown lists the nodes whose addresses belong in the records and are not known.
	Unknown []*Node
}

// Services is what package services has planned.
type Services struct {
	Tokens, Addons []change.Step
	Rights         []rights.Grant
}

// Bootstrapped reports whether the cluster has, or ever had, an etcd.
func (o *Cluster) Bootstrapped() bool {
	return slices.ContainsFunc(o.Nodes, func(n *Node) bool { return n.Talos.EtcdData || n.VM != nil && !n.At(marker.New) })
}

// MustRegister reports whether a node that runs well lacks its own Node. A
// kubelet registers only as it starts, and a provider ID cannot be changed.
func (o *Cluster) MustRegister(n *Node) bool {
	return o.KubeErr == nil && n.Talos.Healthy() == nil && (n.Kube == nil || n.Misregistered())
}

// ManifestsWillChange reports whether a control plane is to get a version or a config with other manifests.
func (o *Cluster) ManifestsWillChange() bool {
	return slices.ContainsFunc(ControlPlanes(o.Nodes), func(n *Node) bool {
		d := o.Diffs[n.ID]
		return d.Upgrade || d.Changes.ChangesManifests() || IsConfigured(n) && !d.Final.IsZero() && d.Final.ProxyImage() != n.Talos.Config.ProxyImage()
	})
}

// NeedsVM reports whether the file asks for a node to be made, or made again.
func (o *Cluster) NeedsVM(n *Node) bool {
	return n.Want != nil && !n.KeptOff() && (!n.Exists() || o.Diffs[n.ID].Replace != "")
}

// Node returns the node with a name, or nil.
func (o *Cluster) Node(name string) *Node {
	return lists.Find(o.Nodes, func(n *Node) bool { return n.Name() == name })
}

// JoinVersions returns the versions for a new node: those of the oldest API
// server, which an upgrade then moves with the rest, or zero for the file's.
func (o *Cluster) JoinVersions() (versions talos.KubernetesVersions) {
	var oldest semver.Version
	for _, n := range lists.Filter(ControlPlanes(o.Nodes), func(n *Node) bool { return n.Talos.EtcdData }) {
		running := n.Talos.Config.Kubernetes().APIServer
		if version, err := semver.ParseTolerant(running); err == nil && (versions.APIServer == "" || version.LT(oldest)) {
			oldest, versions = version, talos.KubernetesAt(running)
		}
	}
	return versions
}

// UnknownMembers describes the members that are no node of the cluster.
func (o *Cluster) UnknownMembers() (found []string) {
	for _, member := range o.Members {
		if !slices.ContainsFunc(o.Nodes, func(n *Node) bool { return n.IsMember(member) }) {
			found = append(found, fmt.Sprintf("etcd member %s at %v is no node of this cluster; if it is gone for good, run \"talosctl etcd remove-member %x\"",
				cmp.Or(member.Hostname, "without a name"), member.Addresses, member.ID))
		}
	}
	return found
}
