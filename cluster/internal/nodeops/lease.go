package nodeops

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

// Lease keeps other runs out while Kubernetes answers.
type Lease struct {
	*Cluster
	mu    sync.Mutex
	lease *kube.Lease
}

// HoldIfUp takes the Lease, unless Kubernetes does not answer.
func (o *Lease) HoldIfUp(ctx context.Context) error {
	ask, cancel := context.WithTimeout(ctx, observe.AskTimeout)
	defer cancel()
	if o.Kube == nil || o.Kube.Ready(ask) != nil {
		return nil
	}
	return o.Hold(ctx)
}

// Hold returns nil once this run is sure to hold the cluster's Lease.
func (o *Lease) Hold(ctx context.Context) (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	timeout := o.File.Timeouts.Ready.Std()
	if o.lease != nil {
		return wait.For(ctx, timeout, "the cluster's Lease to be renewed", func(ctx context.Context) error {
			err := o.lease.Renew(ctx)
			if errors.Is(err, kube.ErrLeaseLost) {
				return wait.Final(err)
			}
			return err
		})
	}
	machine, _ := os.Hostname()
	waited := false
	o.lease, err = kube.AcquireLease(ctx, o.Kube, kube.LeaseOptions{
		Holder:  fmt.Sprintf("%s/%d/%s", machine, os.Getpid(), uuid.NewString()[:8]),
		Timeout: timeout,
		OnLost:  o.OnLeaseLost,
		OnWait: func(holder string) {
			waited = true
			o.OnEvent.In(StepLock).Report("lease", progress.Working, "waiting for the lock held by %s", holder)
		},
	})
	if waited && err == nil {
		o.OnEvent.Report("lease", progress.Done, "held")
	}
	return err
}

// Held reports whether Kubernetes has answered in this run.
func (o *Lease) Held() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lease != nil
}

// Release frees the Lease, if it is held.
func (o *Lease) Release(ctx context.Context) {
	if o.lease != nil {
		o.lease.Release(ctx)
		o.lease = nil
	}
}

// abandon stops renewing the Lease without freeing it, so that no run gets in while the API goes down.
func (o *Lease) abandon() {
	if o.lease != nil {
		o.lease.Abandon()
		o.lease = nil
	}
}
