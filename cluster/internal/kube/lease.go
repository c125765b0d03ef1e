package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/kubepve/kubepve/internal/wait"
)

// LeaseName is the Lease in kube-system that a run holds while it changes a cluster.
const LeaseName = "kubepve"

const (
	leaseDuration = 15 * time.Second
	renewEvery    = 3 * time.Second
)

// ErrLeaseLost is the error of a run that another has taken over from.
var ErrLeaseLost = errors.New("another run took over the cluster's Lease")

// Lease is held by one run at a time. Unlike client-go's leader election it
// outlasts an outage of the API, which rebooting a lone control plane causes:
// it is lost only when somebody else is seen to hold it.
type Lease struct {
	leases coordinationclient.LeaseInterface
	holder string
	stop   func()
}

// LeaseOptions configures AcquireLease.
type LeaseOptions struct {
	// Holder names this run, and must be unique to it.
	Holder  string
	Timeout time.Duration
	// OnWait is called once if another run is in the way.
	OnWait func(holder string)
	// OnLost is called if another run takes over.
	OnLost func(error)
}

// AcquireLease waits until the Lease is free or its holder stops renewing it.
func AcquireLease(ctx context.Context, client kubernetes.Interface, opts LeaseOptions) (*Lease, error) {
	l := &Lease{leases: client.CoordinationV1().Leases(metav1.NamespaceSystem), holder: opts.Holder}
	// Expiry goes by this machine's clock alone, so clocks need not agree.
	var seen string
	var seenAt time.Time
	err := wait.For(ctx, opts.Timeout, "the Lease kube-system/"+LeaseName, func(ctx context.Context) error {
		current, err := l.leases.Get(ctx, LeaseName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = l.leases.Create(ctx, l.claim(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: LeaseName}}), metav1.CreateOptions{})
			return err
		}
		if err != nil {
			// The holder cannot renew either, so an outage does not count as its silence.
			seenAt = time.Now()
			return err
		}
		if other := holderOf(current); other != "" && other != l.holder {
			if seen == "" {
				opts.OnWait(other)
			}
			if current.ResourceVersion != seen {
				seen, seenAt = current.ResourceVersion, time.Now()
			}
			if time.Since(seenAt) < leaseDuration {
				return fmt.Errorf("%s holds it", other)
			}
		}
		_, err = l.leases.Update(ctx, l.claim(current), metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	renewing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	l.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		l.keep(renewing, opts.OnLost)
	}()
	return l, nil
}

func (l *Lease) keep(ctx context.Context, onLost func(error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(renewEvery):
		}
		if err := l.Renew(ctx); errors.Is(err, ErrLeaseLost) {
			onLost(err)
			return
		}
	}
}

// Renew returns nil only if this run holds the Lease at this moment.
func (l *Lease) Renew(ctx context.Context) error {
	return l.update(ctx, func(current *coordinationv1.Lease) { l.claim(current) })
}

// Release frees the Lease. If that fails, it expires by itself.
func (l *Lease) Release(ctx context.Context) {
	l.stop()
	_ = l.update(context.WithoutCancel(ctx), func(current *coordinationv1.Lease) { current.Spec.HolderIdentity = nil })
}

// Abandon stops renewing the Lease, and leaves it to expire.
func (l *Lease) Abandon() { l.stop() }

func (l *Lease) update(ctx context.Context, change func(*coordinationv1.Lease)) error {
	ctx, cancel := context.WithTimeout(ctx, 2*renewEvery)
	defer cancel()
	for {
		current, err := l.leases.Get(ctx, LeaseName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && holderOf(current) != l.holder {
			return ErrLeaseLost
		}
		if err != nil {
			return err
		}
		change(current)
		if _, err = l.leases.Update(ctx, current, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
			return err
		}
	}
}

func (l *Lease) claim(lease *coordinationv1.Lease) *coordinationv1.Lease {
	lease.Spec.HolderIdentity = &l.holder
	lease.Spec.LeaseDurationSeconds = new(int32(leaseDuration.Seconds()))
	lease.Spec.RenewTime = new(metav1.NowMicro())
	return lease
}

func holderOf(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}
