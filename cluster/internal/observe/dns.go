package observe

import (
	"context"
	"net/netip"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
)

// DNSEndpoint returns the provider and the name whose records the cluster
// keeps. The provider is nil if it keeps none.
func (c *Clients) DNSEndpoint() (provider dns.Provider, endpoint dns.Endpoint, err error) {
	settings := c.File.Kubernetes.Endpoint
	if settings.DNS == nil {
		return nil, endpoint, nil
	}
	endpoint = dns.Endpoint{Zone: settings.DNS.Zone, Host: settings.Host, Owner: c.Want.ID, TTL: settings.DNS.TTL.Std()}
	if c.DNSProvider != nil {
		return c.DNSProvider, endpoint, nil
	}
	if provider, err = dns.FromSpec(*settings.DNS, c.Want.Lookup); err != nil {
		return nil, endpoint, c.File.Problem("spec.kubernetes.endpoint.dns", "%v", err)
	}
	return provider, endpoint, nil
}

// EndpointAddresses returns where the name should point, and those of the
// nodes whose address is not known.
func (c *Clients) EndpointAddresses(ctx context.Context, nodes []*state.Node) (addresses []netip.Addr, unknown []*state.Node) {
	if vip, err := netip.ParseAddr(c.File.Kubernetes.Endpoint.VIP); err == nil {
		return []netip.Addr{vip}, nil
	}
	for _, n := range nodes {
		if n.Want == nil || !slices.ContainsFunc(c.File.EndpointNodes(), func(e spec.Node) bool { return e.Name == n.Want.Name }) {
			continue
		}
		own := state.StaticAddresses(n)
		if nic := n.Want.NICs[0]; nic.DHCP4 || nic.DHCP6 {
			var leased []netip.Addr
			if n.VM != nil {
				leased, _ = c.Addresses(ctx, n)
			}
			if len(leased) == 0 && n.Adopted() != nil && state.IsConfigured(n) { // it may have no guest agent
				leased = []netip.Addr{n.Address}
			}
			if own = lists.AppendNew(own, leased...); len(leased) == 0 {
				unknown = append(unknown, n)
			}
		}
		addresses = lists.AppendNew(addresses, own...)
	}
	return addresses, unknown
}

// RecordFields turns the changes to records into the fields of one step.
func RecordFields(steps []change.Step) (fields []change.Field) {
	for _, step := range steps {
		field := change.Field{Path: "record", To: step.Name}
		if step.Action == change.Delete {
			field = change.Field{Path: "record", From: step.Name}
		}
		fields = append(fields, field)
	}
	return fields
}

// ReadDNS compares the endpoint's records with the nodes' addresses, or with none at all.
func (c *Clients) ReadDNS(ctx context.Context, o *state.Cluster, removing bool) {
	provider, endpoint, err := c.DNSEndpoint()
	if provider == nil {
		o.Found.Add(err)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, c.File.Timeouts.Ready.Std())
	defer cancel()
	compare := dns.PlanRemove
	if !removing {
		compare = dns.Plan
		endpoint.Addresses, o.DNS.Unknown = c.EndpointAddresses(ctx, o.Nodes)
	}
	steps, err := compare(ctx, provider, endpoint)
	if err != nil {
		o.Found.Refuse("spec.kubernetes.endpoint.dns", "%v", err)
	}
	o.DNS.Managed, o.DNS.Fields = err == nil, RecordFields(steps)
}
