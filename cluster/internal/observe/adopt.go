package observe

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/internal/survey"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// ReadAdoptable finds the file's nodes that run in VMs without a marker, and makes o what
// the cluster will be once they have one.
func (c *Clients) ReadAdoptable(ctx context.Context, o *state.Cluster) (err error) {
	missing := lists.Filter(o.Nodes, func(n *state.Node) bool { return !n.Exists() })
	if len(missing) == 0 {
		return nil
	}
	site := survey.Site{PVE: c.PVE, Talos: c.Talos, VMs: o.Foreign, Unread: slices.Concat(o.Silent, o.Unread)}
	for _, n := range missing {
		site.Hints = append(site.Hints, state.StaticAddresses(n)...)
	}
	if o.KubeErr != nil {
		c.Kube.Use(c.likelyServers(ctx, o))
		if o.KubeNodes, err = c.ReadNodes(ctx, o.Nodes); err != nil {
			return err
		}
	}
	found, notes, err := site.Read(ctx, lists.Filter(o.KubeNodes, func(node corev1.Node) bool { return slices.Contains(missing, o.Node(node.Name)) }))
	if err != nil {
		return err
	}
	o.Found.Warnings = append(o.Found.Warnings, notes...)
	for _, one := range found {
		n := o.Node(one.Kube.Name)
		if err := c.Want.Adopt(n, one); err != nil {
			o.Found.Add(err)
			continue
		}
		o.Ours = append(o.Ours, n.VM)
		o.Foreign = lists.Filter(o.Foreign, func(vm *proxmox.VM) bool { return vm != one.VM })
		if i := slices.IndexFunc(o.All, func(g proxmox.Guest) bool { return g.VMID == n.VMID() }); i >= 0 {
			n.ResourcePool = o.All[i].Pool
		}
	}
	if err := o.Found.Err(); err != nil {
		return err
	}
	o.Members, _ = c.EtcdMembers(ctx, o.Nodes)
	o.KubeErr = c.readKubernetes(ctx, o)
	rules, err := c.PVE.TagRules(ctx)
	o.TagRules = &rules
	return err
}

// likelyServers returns where the API may answer while no control plane is known: at
// their own addresses, or else at the endpoint.
func (c *Clients) likelyServers(ctx context.Context, o *state.Cluster) (servers []string) {
	endpoint := c.File.Kubernetes.Endpoint
	for _, n := range lists.Filter(state.ControlPlanes(o.Nodes), func(n *state.Node) bool { return n.Want != nil }) {
		addresses := state.StaticAddresses(n)
		vm := lists.Find(o.Foreign, func(vm *proxmox.VM) bool {
			nic, _ := vm.NIC("net0")
			return strings.EqualFold(nic.MAC, n.Want.NICs[0].MAC)
		})
		if len(addresses) == 0 && vm != nil {
			addresses = survey.FirstCard(ctx, c.PVE, vm)
		}
		if len(addresses) > 0 {
			servers = append(servers, net.JoinHostPort(addresses[0].String(), strconv.Itoa(endpoint.LocalPort())))
		}
	}
	return append(servers, net.JoinHostPort(endpoint.Host, strconv.Itoa(endpoint.Port)))
}

// AcceptManifests has the control planes that are being adopted record how the cluster differs
// from Talos's manifests, so that it stays so until they differ in another way.
func AcceptManifests(o *state.Cluster) {
	for _, n := range state.ControlPlanes(o.Nodes) {
		if n.Unmarked != nil && len(o.OutdatedManifests) > 0 {
			n.Adopted().Manifests = desired.ManifestsDigest(o.OutdatedManifests)
		}
	}
	dropAcceptedManifests(o)
}

func dropAcceptedManifests(o *state.Cluster) {
	digest := desired.ManifestsDigest(o.OutdatedManifests)
	if slices.ContainsFunc(o.Nodes, func(n *state.Node) bool { return n.Adopted() != nil && n.Adopted().Manifests == digest }) {
		o.OutdatedManifests = nil
	}
}

// lastKnown returns where an adopted node, which may have no guest agent, has been seen.
func lastKnown(n *state.Node) []netip.Addr {
	if n.Adopted() == nil {
		return nil
	}
	addresses := lists.Filter(state.KubeAddresses(n.Kube), netip.Addr.Is4)
	if address, err := netip.ParseAddr(n.Adopted().Address); err == nil {
		return lists.AppendNew([]netip.Addr{address}, addresses...)
	}
	return addresses
}

// asInFile gives the schematic that a node was adopted with the ID that the file has for it.
func asInFile(n *state.Node, status talos.Status) talos.Status {
	if a := n.Adopted(); a != nil && a.As != "" && status.State == talos.Configured && status.Image.Schematic == a.Schematic {
		status.Image.Schematic = a.As
	}
	return status
}

// probeMoved looks again for the adopted nodes that did not answer, if their Nodes have another address.
func (c *Clients) probeMoved(ctx context.Context, o *state.Cluster) error {
	return unlessForbidden(c.ProbeAll(ctx, lists.Filter(o.Nodes, func(n *state.Node) bool {
		return n.Running && n.Talos.State == talos.Unreachable && len(lastKnown(n)) > 1
	})))
}
