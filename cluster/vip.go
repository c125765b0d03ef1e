package cluster

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

// vipTimeout is ample for the control planes to elect the VIP's holder.
const vipTimeout = time.Minute

// checkVIP tries the address that the kubeconfig leads to. Neither apply nor the
// nodes depend on it, so a cluster can come up with a VIP that does not work.
func (c *clients) checkVIP(ctx context.Context) error {
	endpoint := c.file.Kubernetes.Endpoint
	if endpoint.VIP == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if err := c.kube.ReadyAt(ctx, net.JoinHostPort(endpoint.VIP, strconv.Itoa(endpoint.LocalPort()))); err != nil {
		return fmt.Errorf("the API does not answer at the VIP %s, which must be unused, in the control planes' subnet and reachable from here: %w", endpoint.VIP, err)
	}
	return nil
}

// awaitVIP only warns: the cluster works, and an edit of the file mends the VIP.
func (r *run) awaitVIP(ctx context.Context) error {
	if len(controlPlanes(r.nodesTo(change.Create, change.Update))) == 0 {
		return nil
	}
	if err := wait.For(ctx, vipTimeout, "the VIP", r.checkVIP); err != nil && ctx.Err() == nil {
		r.onEvent.Report(kubernetesStep, progress.Warning, "%v", err)
	}
	return ctx.Err()
}
