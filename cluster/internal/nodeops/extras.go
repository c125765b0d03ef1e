package nodeops

import (
	"context"
	"fmt"

	"github.com/kubepve/kubepve/cluster/internal/extras"
	"github.com/kubepve/kubepve/cluster/internal/state"
)

// saveExtras keeps what a node's next VM is to get, in case the run ends while it has none.
func (o Life) saveExtras(ctx context.Context, n *state.Node) error {
	if len(n.Extras.Kept()) == 0 || !o.Lease.Held() {
		return nil
	}
	ctx, cancel := o.taskContext(ctx)
	defer cancel()
	return extras.Save(ctx, o.Kube, n.Want.Name, n.Extras)
}

// giveExtras comes before a new VM's first start, so that it never runs without its firewall.
func (o Life) giveExtras(ctx context.Context, n *state.Node) error {
	if len(n.Extras.Kept()) == 0 {
		return nil
	}
	return o.explainExtras(n, o.VMs.with(ctx, n, 0, func(ctx context.Context) error { return n.Extras.Give(ctx, o.PVE, n.VM.Ref) }))
}

// finishExtras puts a node that has joined under HA, if its old VM was.
func (o Life) finishExtras(ctx context.Context, n *state.Node) error {
	if len(n.Extras.Kept()) == 0 {
		return nil
	}
	return o.explainExtras(n, o.VMs.with(ctx, n, 0, func(ctx context.Context) error {
		if n.Extras.HA != nil {
			if err := o.PVE.AddHAResource(ctx, n.VMID(), n.Extras.HA); err != nil {
				return err
			}
		}
		return extras.Forget(ctx, o.Kube, n.Name())
	}))
}

func (o Life) explainExtras(n *state.Node, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("giving it what its old VM had: %w; to go on without, delete ConfigMap kube-system/%s", err, extras.ConfigMap(n.Name()))
}
