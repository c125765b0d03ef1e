package cluster

import (
	"context"
	"fmt"
)

// PlanReplace plans to make one node again, whether it is healthy or dead. The
// node keeps its name and, unless the file now says otherwise, its host. Its
// own disks are erased; the volumes of claims are not.
func (c *Cluster) PlanReplace(ctx context.Context, name string) (*Plan, error) {
	return c.newPlan(ctx, "", (*run).converge, func(ctx context.Context, p *planner) error {
		n := find(p.nodes, func(n *node) bool { return n.name() == name })
		switch {
		case n == nil:
			return fmt.Errorf("cluster %s has no node %s; its nodes are %s", c.file.Name, name, names(p.nodes))
		case n.want == nil:
			return fmt.Errorf("the file no longer has %s: apply removes it", name)
		case n.unread != nil:
			return fmt.Errorf("%s cannot be replaced while its host %s is offline, because its VM would come back with the same name and address: "+
				"bring the host back, or remove it and its VMs from Proxmox", name, n.host)
		case !p.bootstrapped():
			return fmt.Errorf("cluster %s is not up yet: run apply", c.file.Name)
		}
		p.erasable = []string{name}
		if _, err := p.diffNode(placed(n)); err != nil {
			return err
		}
		// The other nodes that are missing or changed are apply's to make.
		p.nodes = filter(p.nodes, func(other *node) bool { return other == n || other.exists() })
		if p.checkResources() {
			p.place(ctx, []*node{n})
		}
		p.checkJoiningTalos()
		p.planImages([]*node{n})
		if n.vm == nil {
			p.planCreate(n)
		} else {
			p.planReplace(n, "as asked")
		}
		p.add(p.checkAddresses(ctx))
		p.checkRemovals()
		p.planEtcd()
		return p.planDNS(ctx)
	})
}
