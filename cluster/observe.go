package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// askTimeout bounds a question to a part of the cluster that may well be down.
const askTimeout = 15 * time.Second

// observation is a cluster as it was found.
type observation struct {
	*datacenter
	*fleet
	// nodes has those of the file, in its order, and then those that it no longer has.
	nodes []*node
	// twins are VMs that lost, or must lose, to another of the same node.
	twins []*vm

	// poorSight is set when the token may not see all that a plan depends on.
	poorSight bool
	// remarks are the warnings of an observation that no plan follows.
	remarks []string

	// members is empty when etcd has no quorum.
	members []talos.EtcdMember
	// kubeErr says why Kubernetes could not be read.
	kubeErr    error
	kubeNodes  []corev1.Node
	volumes    []corev1.PersistentVolume
	proxyImage string

	// tasks are what the planner made of the services.
	tasks services.Planned
}

// bootstrapped reports whether the cluster has, or ever had, an etcd.
func (o *observation) bootstrapped() bool {
	return slices.ContainsFunc(o.nodes, func(n *node) bool { return n.talos.EtcdData || n.vm != nil && !n.at(marker.New) })
}

// observe reads everything. What makes it unsafe to act goes to found.
// Ownership is decided by the secrets file, unless c has a cluster ID already.
func (c *clients) observe(ctx context.Context, found *findings) (*observation, error) {
	o := &observation{kubeErr: errors.New("the cluster has no nodes")}
	var err error
	if o.datacenter, err = c.readDatacenter(ctx); err != nil {
		return nil, err
	}
	o.poorSight = !c.checkSight(o.datacenter, found)
	if err := c.readFleet(ctx, o, found); err != nil {
		return nil, err
	}
	c.joinNodes(o, found)
	if c.secrets != nil {
		if err := unlessForbidden(c.probeAll(ctx, o.nodes)); err != nil {
			return nil, err
		}
		o.members, _ = c.etcdMembers(ctx, o.nodes)
		o.kubeErr = c.readKubernetes(ctx, o)
	}
	c.identifyUnread(o, found)
	return o, c.findHidden(ctx, o, found)
}

// findHidden looks for traces of VMs that the token is not shown. An ACL of
// NoAccess on one VM hides it without showing in the token's permissions.
func (c *clients) findHidden(ctx context.Context, o *observation, found *findings) error {
	var traces []int
	for _, iso := range c.allCidata(o) {
		traces = appendNew(traces, iso.vmid)
	}
	for _, n := range o.nodes {
		if n.kube != nil {
			if vmid, known := csi.NodeVMID(n.kube); known {
				traces = appendNew(traces, vmid)
			}
		}
	}
	for _, vmid := range traces {
		if slices.ContainsFunc(o.guests, func(g proxmox.Guest) bool { return g.VMID == vmid }) {
			continue
		}
		_, err := c.pve.FindGuest(ctx, vmid)
		if errors.Is(err, proxmox.ErrNotVisible) {
			found.refuse("", "VM %d was a node of this cluster and still exists, but token %s cannot see it: give the token VM.Audit on /vms/%d", vmid, c.pve.TokenID(), vmid)
		} else if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return err
		}
	}
	return ctx.Err()
}

func (c *clients) readFleet(ctx context.Context, o *observation, found *findings) (err error) {
	if o.fleet, err = c.readVMs(ctx, false); err != nil {
		return err
	}
	// After the VMs, since a run that made some of them saved its secrets first.
	if c.clusterID == "" {
		secrets, err := c.findSecrets()
		if err == nil && secrets != nil {
			err = c.useSecrets(secrets)
		}
		if err != nil {
			return err
		}
	}
	c.claim(o.fleet, found)

	// Somebody may have taken a node's tag off, so all VMs are read before one counts as missing.
	for _, want := range c.file.Nodes {
		if !slices.ContainsFunc(o.ours, func(v *vm) bool { return v.id() == nodeID{want.Pool, want.Index} }) {
			if o.fleet, err = c.readVMs(ctx, true); err == nil {
				c.claim(o.fleet, found)
			}
			return err
		}
	}
	return nil
}

func (c *clients) joinNodes(o *observation, found *findings) {
	for i := range c.file.Nodes {
		want := &c.file.Nodes[i]
		o.nodes = append(o.nodes, &node{id: nodeID{want.Pool, want.Index}, want: want})
	}
	var winners []*vm
	winners, o.twins = settleTwins(o.ours)
	for _, twin := range filter(o.twins, (*vm).committed) {
		found.refuse("", "%s and another VM are both node %s: delete the one that does not run it", twin, twin.marker.Node)
	}
	for _, v := range winners {
		n := find(o.nodes, func(n *node) bool { return n.id == v.id() })
		if n == nil {
			n = &node{id: v.id()}
			o.nodes = append(o.nodes, n)
		}
		n.vm, n.host = v, v.Ref.Host
		if h := o.host(n.host); h != nil {
			attached := media(v.VM, cidataSlot)
			_, listed := h.volumes[attached.Storage()]
			n.cidataLost = listed && !h.holds(attached)
			n.running = slices.ContainsFunc(h.guests, func(g proxmox.Guest) bool { return g.VMID == v.Ref.VMID && g.State == proxmox.Running })
		}
	}
	slices.SortFunc(o.nodes[len(c.file.Nodes):], func(a, b *node) int {
		return cmp.Or(cmp.Compare(a.id.pool, b.id.pool), b.id.index-a.id.index)
	})
}

// etcdMembers asks the first control plane that can tell.
func (c *clients) etcdMembers(ctx context.Context, nodes []*node) (members []talos.EtcdMember, err error) {
	err = errors.New("etcd is healthy on no control plane")
	for _, n := range filter(controlPlanes(nodes), (*node).etcdHealthy) {
		ask, cancel := context.WithTimeout(ctx, askTimeout)
		members, err = c.talos.EtcdMembers(ask, n.target())
		cancel()
		if err == nil {
			break
		}
	}
	return members, err
}

func (c *clients) readKubernetes(ctx context.Context, o *observation) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
	defer cancel()
	c.route(o.nodes, nil)
	if o.kubeNodes, err = c.readNodes(ctx, o.nodes); err != nil {
		return err
	}
	if o.proxyImage, err = c.kube.ProxyImage(ctx); err != nil {
		return err
	}
	o.volumes, err = c.readVolumes(ctx)
	return err
}

// readNodes lists the Nodes, and gives each of nodes its own.
func (c *clients) readNodes(ctx context.Context, nodes []*node) ([]corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	byName := map[string]*corev1.Node{}
	defer func() {
		for _, n := range nodes {
			n.kube = byName[n.name()]
		}
	}()
	list, err := c.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("the Kubernetes API does not answer: %w", err)
	}
	for i := range list.Items {
		byName[list.Items[i].Name] = &list.Items[i]
	}
	return list.Items, nil
}

func (c *clients) readVolumes(ctx context.Context) ([]corev1.PersistentVolume, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	list, err := c.kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	return list.Items, nil
}

// identifyUnread works out which nodes the VMs on offline hosts are, from their
// Nodes' provider IDs or else their last known names. That is enough to leave
// them in peace, though not to touch them.
func (c *clients) identifyUnread(o *observation, found *findings) {
	nodeOf := func(guest proxmox.Guest) *node {
		return find(o.nodes, func(n *node) bool {
			if n.exists() {
				return false
			}
			if n.kube != nil {
				vmid, _ := csi.NodeVMID(n.kube)
				return vmid == guest.VMID
			}
			return guest.Name == n.name()
		})
	}
	// Somebody may have taken a node's tag off.
	o.unread = append(o.unread, filter(o.silent, func(guest proxmox.Guest) bool {
		return nodeOf(guest) != nil || slices.ContainsFunc(c.allCidata(o), func(iso hostedCidata) bool { return iso.vmid == guest.VMID })
	})...)
	var unknown []proxmox.Guest
	for _, guest := range o.unread {
		n := nodeOf(guest)
		if n == nil {
			unknown = append(unknown, guest)
			continue
		}
		n.unread, n.host = &guest, guest.Host
		n.talos = talos.Status{State: talos.Unreachable, Reason: "its host " + n.host + " is offline"}
	}
	missing := filter(o.nodes, func(n *node) bool { return !n.exists() })
	for _, guest := range unknown {
		if len(missing) > 0 {
			found.refuse("", "VM %d cannot be read while host %s is offline, and could be %s: bring the host back, or remove it and its VMs from Proxmox",
				guest.VMID, guest.Host, "one of "+names(missing))
		} else {
			found.warn("VM %d has this cluster's tag, but cannot be read while host %s is offline", guest.VMID, guest.Host)
		}
	}
}
