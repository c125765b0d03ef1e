package nodeops

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
)

// Move moves the claims of steps, which are of one namespace, to the host that the steps name.
func (o Volumes) Move(ctx context.Context, hosts snapshot.Hosts, steps []change.Step) error {
	client, err := snapshot.New(rest.CopyConfig(o.Kube.Config), o.PVE, hosts, snapshot.WithRegion(o.File.Proxmox.Region),
		snapshot.WithCommands(o.Want.Commands), snapshot.WithOnEvent(o.OnEvent), snapshot.WithHolder("the evacuation of a host"))
	if err != nil {
		return err
	}
	opts := snapshot.MoveOptions{Host: steps[0].Fields[0].To, StopOptions: snapshot.StopOptions{Timeout: o.File.Timeouts.Drain.Std()}}
	for _, step := range steps {
		o.Record.Begin(step.Kind, step.Name)
		namespace, name, _ := strings.Cut(step.Name, "/")
		opts.Namespaces, opts.Claims = []string{namespace}, append(opts.Claims, name)
	}
	// A move that is unfinished is planned alone, so the rest of the claims may take another.
	for again := true; again; {
		if err := o.Lease.Hold(ctx); err != nil {
			return err
		}
		plan, err := client.PlanMove(ctx, opts)
		if err == nil {
			for _, warning := range plan.Warnings {
				o.OnEvent.Report(steps[0].Name, progress.Warning, "%s", warning)
			}
			_, err = client.Move(ctx, plan)
		}
		if err != nil {
			return fmt.Errorf("moving %s to %s: %w", steps[0].Name, opts.Host, err)
		}
		again = plan.Unfinished != nil && len(plan.Volumes) > 0
	}
	o.Record.Did(steps...)
	return nil
}

// Dismiss removes stand-ins, which are not to be made again.
func (o Life) Dismiss(ctx context.Context, nodes []*state.Node) error {
	for _, n := range nodes {
		n.Want = nil
	}
	return o.Remove(ctx, nodes)
}
