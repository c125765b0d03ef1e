package observe

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/topology"
)

// Observe reads everything. What makes it unsafe to act goes to its Found.
// Ownership is decided by the secrets file, unless c has a cluster ID already.
func (c *Clients) Observe(ctx context.Context) (*state.Cluster, error) {
	o := &state.Cluster{KubeErr: errors.New("the cluster has no nodes"), Found: state.Findings{Locate: c.File.Problem}}
	var err error
	if o.Datacenter, err = c.readDatacenter(ctx); err != nil {
		return nil, err
	}
	o.LacksReadRights = !c.checkReadRights(o.Datacenter, &o.Found)
	if err := c.findNodeVMs(ctx, o); err != nil {
		return nil, err
	}
	c.joinNodes(o)
	if c.Want.Secrets != nil {
		if lacking := lacksAgents(o.Datacenter); lacking != nil {
			err = c.probeWithoutAgents(ctx, o, lacking)
		} else {
			err = unlessForbidden(c.ProbeAll(ctx, o.Nodes))
		}
		if err != nil {
			return nil, err
		}
		o.Members, _ = c.EtcdMembers(ctx, o.Nodes)
		o.KubeErr = c.readKubernetes(ctx, o)
		if err := c.probeMoved(ctx, o); err != nil {
			return nil, err
		}
	}
	c.identifyUnread(o)
	return o, errors.Join(c.inferDisks(ctx, o), c.findHidden(ctx, o))
}

// findHidden looks for traces of VMs that the token is not shown. An ACL of
// NoAccess on one VM hides it without showing in the token's permissions.
func (c *Clients) findHidden(ctx context.Context, o *state.Cluster) error {
	var traces []int
	for _, iso := range c.Want.AllCidata(o) {
		traces = lists.AppendNew(traces, iso.VMID)
	}
	for _, n := range o.Nodes {
		if n.Kube != nil {
			if vmid, known := csi.NodeVMID(n.Kube); known {
				traces = lists.AppendNew(traces, vmid)
			}
		}
	}
	for _, vmid := range traces {
		if slices.ContainsFunc(o.All, func(g proxmox.Guest) bool { return g.VMID == vmid }) {
			continue
		}
		_, err := c.PVE.FindGuest(ctx, vmid)
		if errors.Is(err, proxmox.ErrNotVisible) {
			o.Found.Refuse("", "VM %d was a node of this cluster and still exists, but token %s cannot see it: give the token VM.Audit on /vms/%d", vmid, c.PVE.TokenID(), vmid)
		} else if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return err
		}
	}
	return ctx.Err()
}

func (c *Clients) findNodeVMs(ctx context.Context, o *state.Cluster) (err error) {
	if o.Guests, err = c.ReadVMs(ctx, false); err != nil {
		return err
	}
	// After the VMs, since a run that made some of them saved its secrets first.
	if c.Want.ID == "" {
		secrets, err := c.FindSecrets()
		if err == nil && secrets != nil {
			err = c.UseSecrets(secrets)
		}
		if err != nil {
			return err
		}
	}
	c.Want.Claim(o.Guests, &o.Found)

	// Somebody may have taken a node's tag off, so all VMs are read before one counts as missing.
	for _, want := range c.File.Nodes {
		if !slices.ContainsFunc(o.Ours, func(v *state.VM) bool { return v.ID() == state.ID{Pool: want.Pool, Index: want.Index} }) {
			if o.Guests, err = c.ReadVMs(ctx, true); err == nil {
				c.Want.Claim(o.Guests, &o.Found)
			}
			return err
		}
	}
	return nil
}

func (c *Clients) joinNodes(o *state.Cluster) {
	for i := range c.File.Nodes {
		want := &c.File.Nodes[i]
		o.Nodes = append(o.Nodes, &state.Node{ID: state.ID{Pool: want.Pool, Index: want.Index}, Want: want})
	}
	var winners []*state.VM
	winners, o.Twins = state.ChooseTwins(o.Ours)
	for _, twin := range lists.Filter(o.Twins, (*state.VM).Committed) {
		o.Found.Refuse("", "%s and another VM are both node %s: delete the one that does not run it", twin, twin.Marker.Node)
	}
	for _, v := range winners {
		n := lists.Find(o.Nodes, func(n *state.Node) bool { return n.ID == v.ID() })
		if n == nil {
			n = &state.Node{ID: v.ID()}
			o.Nodes = append(o.Nodes, n)
		}
		n.VM, n.Host = v, v.Ref.Host
		if i := slices.IndexFunc(o.All, func(g proxmox.Guest) bool { return g.VMID == v.Ref.VMID }); i >= 0 {
			n.ResourcePool = o.All[i].Pool
		}
		if h := o.Host(n.Host); h != nil {
			attached := state.Media(v.VM, state.CidataSlot)
			_, listed := h.Volumes[attached.Storage()]
			n.CidataLost = listed && !h.Holds(attached)
			n.Running = slices.ContainsFunc(h.Guests, func(g proxmox.Guest) bool { return g.VMID == v.Ref.VMID && g.State == proxmox.Running })
		}
	}
	slices.SortFunc(o.Nodes[len(c.File.Nodes):], func(a, b *state.Node) int {
		return cmp.Or(cmp.Compare(a.ID.Pool, b.ID.Pool), b.ID.Index-a.ID.Index)
	})
}

// identifyUnread works out which nodes the VMs on offline hosts are, from their
// Nodes' provider IDs or else their last known names. That is enough to
// leave them alone, though not to change them.
func (c *Clients) identifyUnread(o *state.Cluster) {
	site := topology.Site{Region: c.File.Proxmox.Region}
	for _, guest := range slices.Concat(o.Unread, o.Silent) {
		site.VMs = append(site.VMs, topology.VM{ID: guest.VMID, Name: guest.Name, Unread: proxmox.ErrUnreachable})
	}
	nodeOf := func(guest proxmox.Guest) *state.Node {
		return lists.Find(o.Nodes, func(n *state.Node) bool {
			if n.Exists() || n.Kube == nil {
				return !n.Exists() && guest.Name == n.Name()
			}
			match, _ := site.Match(n.Kube)
			return match.VM.ID == guest.VMID
		})
	}
	// Somebody may have taken a node's tag off.
	o.Unread = append(o.Unread, lists.Filter(o.Silent, func(guest proxmox.Guest) bool {
		return nodeOf(guest) != nil || slices.ContainsFunc(c.Want.AllCidata(o), func(iso state.HostedCidata) bool { return iso.VMID == guest.VMID })
	})...)
	var unknown []proxmox.Guest
	for _, guest := range o.Unread {
		n := nodeOf(guest)
		if n == nil {
			unknown = append(unknown, guest)
			continue
		}
		n.Unread, n.Host = &guest, guest.Host
		n.Talos = talos.Status{State: talos.Unreachable, Reason: "its host " + n.Host + " is offline"}
	}
	missing := lists.Filter(o.Nodes, func(n *state.Node) bool { return !n.Exists() })
	for _, guest := range unknown {
		if len(missing) > 0 {
			o.Found.Refuse("", "VM %d cannot be read while host %s is offline, and could be %s: bring the host back, or remove it and its VMs from Proxmox",
				guest.VMID, guest.Host, "one of "+state.Names(missing))
		} else {
			o.Found.Warn("VM %d has this cluster's tag, but cannot be read while host %s is offline", guest.VMID, guest.Host)
		}
	}
}

// checkReadRights refuses to trust lists that Proxmox may have cut short or let go stale.
// It reports whether the token has the privileges to see.
func (c *Clients) checkReadRights(d *state.Datacenter, found *state.Findings) (sees bool) {
	if !d.Quorate {
		found.Refuse("", "the Proxmox cluster has no quorum, so it is read-only and what it lists may be stale: bring more hosts back")
	}
	sees = true
	for _, grant := range rights.Observe(d.Version.Major) {
		if err := d.Check(grant); err != nil {
			found.Refuse("", "%v", err)
			sees = false
		}
		if grant.Path == "/vms" && d.Permissions.Has(grant.Path, grant.Privileges[0]) && !d.Permissions.Everywhere(grant.Path, grant.Privileges[0]) {
			found.Refuse("", "token %s has %s on only some VMs, and needs it on all of /vms to %s", c.PVE.TokenID(), grant.Privileges[0], grant.Why)
		}
	}
	return sees
}
