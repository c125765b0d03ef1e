package observe

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/state"
)

// ReadWorkloads reads the pods that have not ended, and their disruption budgets, if Kubernetes answers.
func (c *Clients) ReadWorkloads(ctx context.Context, o *state.Cluster) error {
	if o.KubeErr != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*AskTimeout)
	defer cancel()
	pods, err := c.Kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	budgets, err := c.Kube.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing PodDisruptionBudgets: %w", err)
	}
	o.Pods, o.Budgets = pods.Items, budgets.Items
	return nil
}

// ReadCronJobs reads them for the claims that their pods will mount.
func (c *Clients) ReadCronJobs(ctx context.Context, o *state.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	jobs, err := c.Kube.BatchV1().CronJobs("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing CronJobs: %w", err)
	}
	o.CronJobs = jobs.Items
	return nil
}

// ReadForDrains is like ReadWorkloads, but reads only if the file may have a node drained.
// A failure is only a warning, since the edit may be what mends the cluster.
func (c *Clients) ReadForDrains(ctx context.Context, o *state.Cluster) {
	for _, n := range o.Nodes {
		if d := o.Diffs[n.ID]; n.Running && (n.Want == nil || d.Replace != "" || d.Reboots() || d.Unseen || o.MustRegister(n)) {
			if err := c.ReadWorkloads(ctx, o); err != nil {
				o.Found.Warn("it is not known whether a drain would be blocked: %v", err)
			}
			return
		}
	}
}
