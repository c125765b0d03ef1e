// Package credentials keeps the Proxmox tokens of add-ons, and the Secrets that
// hold them.
//
// Proxmox shows a token's secret once, so the Secret is its only store. A token
// is replaced in the order create, write, restart, revoke. What is left to do is
// always read from Proxmox and Kubernetes, so a run may die at any point; and
// every write to the Secret is conditional, so runs may overlap.
package credentials

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// Manager keeps one cluster's tokens. To create any, its Proxmox client needs
// the privileges of rights.Tokens.
type Manager struct {
	Proxmox      *proxmox.Client
	ProxmoxMajor int
	// Kube is nil while Kubernetes is not up. Only Ensure needs it.
	Kube kubernetes.Interface
	// ClusterName is for people. ClusterID proves what is this cluster's; it may
	// be empty in the plan for a cluster that has none yet.
	ClusterName, ClusterID string
	// Lookup finds a token that the user gives.
	Lookup spec.Lookup
	// RestartTimeout bounds the wait for pods to leave an old token. It is five
	// minutes by default.
	RestartTimeout time.Duration
	Commands       cmdline.Builder
	OnEvent        progress.Func
}

// Plan returns the step that Ensure would take, if any.
func (m *Manager) Plan(ctx context.Context, c addons.Credential) ([]change.Step, error) {
	s, err := m.observe(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("token %s: %w", c.Name, err)
	}
	if s.upToDate() {
		return nil, nil
	}
	return []change.Step{s.step()}, nil
}

// Ensure makes the role, user, ACL, token and Secret agree with c.
func (m *Manager) Ensure(ctx context.Context, c addons.Credential) error {
	if m.Kube == nil || m.ClusterID == "" {
		return fmt.Errorf("token %s: its Secret needs a running cluster", c.Name)
	}
	subject := "token " + c.Name
	// Three rounds do it; the rest are for lost races and lost replies.
	const rounds = 12
	last := errors.New("something else keeps changing it")
	for round := range rounds {
		s, err := m.observe(ctx, c)
		if err == nil && s.upToDate() {
			if round > 0 {
				m.OnEvent.Report(subject, progress.Done, "in Secret %s/%s", c.Namespace, c.Secret)
			}
			return nil
		}
		if err == nil {
			err = m.advance(ctx, s, subject)
		}
		if err == nil {
			continue
		}
		if last = err; ctx.Err() != nil || !isRetryable(err) {
			break
		}
		_ = wait.Sleep(ctx, time.Duration(round)*50*time.Millisecond) // The next round notices an end.
	}
	m.OnEvent.Report(subject, progress.Failed, "%v", last)
	return fmt.Errorf("%s: %w", subject, last)
}

// advance does the next thing that s calls for.
func (m *Manager) advance(ctx context.Context, s *state, subject string) error {
	if err := m.grant(ctx, s); err != nil {
		return err
	}
	if s.needsWrite() {
		m.OnEvent.Report(subject, progress.Working, "writing Secret %s/%s", s.Namespace, s.Secret)
		return m.write(ctx, s)
	}
	if revision := s.restartFor(); revision != "" {
		if err := m.restart(ctx, s, subject, revision); err != nil {
			return err
		}
	}
	return m.revoke(ctx, s)
}

// isRetryable reports whether a write lost a race, or may have happened.
func isRetryable(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	var transport *url.Error
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || errors.Is(err, proxmox.ErrExists) ||
		errors.Is(err, proxmox.ErrUncertain) || (errors.As(err, &transport) && !errors.Is(err, proxmox.ErrUnreachable))
}
