package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

// dnsEndpoint returns the provider and the name whose records the cluster
// keeps. The provider is nil if it keeps none.
func (c *clients) dnsEndpoint() (provider dns.Provider, endpoint dns.Endpoint, err error) {
	settings := c.file.Kubernetes.Endpoint
	if settings.DNS == nil {
		return nil, endpoint, nil
	}
	endpoint = dns.Endpoint{Zone: settings.DNS.Zone, Host: settings.Host, Owner: c.clusterID, TTL: settings.DNS.TTL.Std()}
	if c.opts.DNS != nil {
		return c.opts.DNS, endpoint, nil
	}
	if provider, err = dns.FromSpec(*settings.DNS, c.opts.Lookup); err != nil {
		return nil, endpoint, c.file.Problem("spec.kubernetes.endpoint.dns", "%v", err)
	}
	return provider, endpoint, nil
}

// endpointAddresses returns where the name should point, and those of the
// nodes whose address is not known.
func (c *clients) endpointAddresses(ctx context.Context, nodes []*node) (addresses []netip.Addr, unknown []*node) {
	if vip, err := netip.ParseAddr(c.file.Kubernetes.Endpoint.VIP); err == nil {
		return []netip.Addr{vip}, nil
	}
	for _, n := range nodes {
		if n.want == nil || !slices.ContainsFunc(c.file.EndpointNodes(), func(e spec.Node) bool { return e.Name == n.want.Name }) {
			continue
		}
		own := staticAddresses(n)
		if nic := n.want.NICs[0]; nic.DHCP4 || nic.DHCP6 {
			var leased []netip.Addr
			if n.vm != nil {
				leased, _ = c.addresses(ctx, n)
			}
			if own = appendNew(own, leased...); len(leased) == 0 {
				unknown = append(unknown, n)
			}
		}
		addresses = appendNew(addresses, own...)
	}
	return addresses, unknown
}

func (p *planner) planDNS(ctx context.Context) error {
	provider, endpoint, err := p.dnsEndpoint()
	if provider == nil {
		return err
	}
	var unknown []*node
	endpoint.Addresses, unknown = p.endpointAddresses(ctx, p.nodes)
	steps, err := dns.Plan(ctx, provider, endpoint)
	if err != nil {
		return p.file.Problem("spec.kubernetes.endpoint.dns", "%v", err)
	}
	step := change.Step{Action: change.Update, Kind: change.DNS, Name: endpoint.Host}
	coming := controlPlanes(plannedNodes(p.plan.Steps, p.nodes, change.Create, change.Replace))
	switch {
	case len(coming) > 0 && p.file.Kubernetes.Endpoint.VIP == "":
		step.Summary = "point it at the control planes, once they have their addresses"
	case len(unknown) > 0:
		p.warn("the records of %s are left as they are, since the addresses of %s are not known", endpoint.Host, names(unknown))
		return nil
	case len(steps) == 0:
		return nil
	default:
		step.Fields = recordFields(steps)
	}
	if !p.bootstrapped() {
		step.Action = change.Create
	}
	p.step(step)
	return nil
}

func recordFields(steps []change.Step) (fields []change.Field) {
	for _, step := range steps {
		field := change.Field{Path: "record", To: step.Name}
		if step.Action == change.Delete {
			field = change.Field{Path: "record", From: step.Name}
		}
		fields = append(fields, field)
	}
	return fields
}

// pointDNS points the endpoint's name at the nodes. It never leaves the name without an address.
func (r *run) pointDNS(ctx context.Context, nodes []*node) error {
	provider, endpoint, err := r.dnsEndpoint()
	if provider == nil {
		return err
	}
	r.begin(change.DNS, endpoint.Host)
	err = wait.For(ctx, r.file.Timeouts.Boot.Std(), "the addresses for "+endpoint.Host, func(ctx context.Context) error {
		var unknown []*node
		endpoint.Addresses, unknown = r.endpointAddresses(ctx, nodes)
		if up := filter(unknown, isConfigured); len(up) > 0 {
			return fmt.Errorf("the guest agents of %s do not tell", names(up))
		}
		return nil
	})
	if err != nil || len(endpoint.Addresses) == 0 {
		return err
	}
	ctx, cancel := r.taskContext(ctx)
	defer cancel()
	if _, err := dns.Apply(ctx, provider, endpoint); err != nil {
		return fmt.Errorf("keeping the records of %s: %w", endpoint.Host, err)
	}
	r.onEvent.Report(endpoint.Host, progress.Done, "points at %v", endpoint.Addresses)
	return nil
}

// applyDNS also follows changes that no plan could foresee, such as a new lease after a reboot.
func (r *run) applyDNS(ctx context.Context) error {
	host := r.file.Kubernetes.Endpoint.Host
	_, planned := r.planned(change.DNS, host)
	if !planned && len(controlPlanes(r.nodesTo(change.Update))) == 0 {
		return nil
	}
	if err := r.pointDNS(ctx, r.nodes); err != nil {
		return err
	}
	r.finish(change.DNS, host)
	return nil
}
