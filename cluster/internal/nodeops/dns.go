package nodeops

import (
	"context"
	"fmt"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

// Point points the endpoint's name at the nodes. It never leaves the name without an address.
func (o DNS) Point(ctx context.Context, nodes []*state.Node) error {
	provider, endpoint, err := o.DNSEndpoint()
	if provider == nil {
		return err
	}
	o.Record.Begin(change.DNS, endpoint.Host)
	err = wait.For(ctx, o.File.Timeouts.Boot.Std(), "the addresses for "+endpoint.Host, func(ctx context.Context) error {
		var unknown []*state.Node
		endpoint.Addresses, unknown = o.EndpointAddresses(ctx, nodes)
		if up := lists.Filter(unknown, state.IsConfigured); len(up) > 0 {
			return fmt.Errorf("the guest agents of %s do not tell", state.Names(up))
		}
		return nil
	})
	if err != nil || len(endpoint.Addresses) == 0 {
		return err
	}
	ctx, cancel := o.taskContext(ctx)
	defer cancel()
	changed, err := dns.Apply(ctx, provider, endpoint)
	if len(changed) > 0 {
		o.Record.Did(change.Step{Action: change.Update, Kind: change.DNS, Name: endpoint.Host, Fields: observe.RecordFields(changed)})
	}
	if err != nil {
		return fmt.Errorf("keeping the records of %s: %w", endpoint.Host, err)
	}
	o.OnEvent.Report(endpoint.Host, progress.Done, "points at %v", endpoint.Addresses)
	return nil
}

// Remove deletes the records that are the cluster's.
func (o DNS) Remove(ctx context.Context) error {
	provider, endpoint, err := o.DNSEndpoint()
	if provider == nil {
		return err
	}
	return o.do(change.DNS, endpoint.Host, "deleted", func() error {
		ctx, cancel := o.taskContext(ctx)
		defer cancel()
		_, err := dns.Remove(ctx, provider, endpoint)
		return err
	})
}
