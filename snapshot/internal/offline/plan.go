package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

const scalingWarning = "workloads are scaled to zero instead of fenced, so all their pods stop; " +
	"Argo CD, Flux, an autoscaler or an operator may scale them back up, so pause those first"

// Options are those of snapshot.StopOptions.
type Options struct {
	Timeout         time.Duration
	DeleteUnmanaged bool
	InstallFence    bool
	Scale           bool
}

// Request says which claims to work on, and how.
type Request struct {
	// Members are sorted by claim.
	Members []*Member
	// Stopping are the members whose pods may have to be stopped.
	Stopping []*Member
	// Replaces are journals of earlier operations that only wait for their pods.
	Replaces []*journal.Journal
	// Abort rolls the operation back.
	Abort bool
	// Partial leaves out a claim whose pods cannot be stopped, and goes on with
	// the others. It is not for a [Change].
	Partial bool
	Options
}

// Plan is a Request that has been checked. Its Scale is also set if the cluster
// lacks the fence.
type Plan struct {
	Request
	// Install has the parts of the fence that will be installed.
	Install  []string
	Pods     []Pod
	Warnings []string
	// Refused says why claims of a partial request are left out.
	Refused []error
}

// Pod is a pod that will be stopped. Its Owner is as in "statefulset/db".
type Pod struct{ Namespace, Name, Owner string }

// Plan decides how pods would be stopped, and checks that they can be.
func (e *Engine) Plan(ctx context.Context, request Request) (*Plan, error) {
	p := &Plan{Request: request}
	if err := e.chooseMethod(ctx, p); err != nil {
		return nil, err
	}
	if len(p.Stopping) == 0 {
		p.Install = nil
		return p, nil
	}
	if p.Scale {
		p.Warnings = append(p.Warnings, scalingWarning)
	}
	hidden, err := e.checkVMsVisible(ctx, p.Stopping)
	if err != nil {
		return nil, err
	}
	for _, group := range byNamespace(p.Stopping) {
		pods, err := e.workloads(group[0]).Pods(ctx)
		if err != nil {
			return nil, err
		}
		for _, m := range group {
			refusal := checkClaim(m)
			if m.Handle.Shared() {
				refusal = cmp.Or(refusal, hidden)
			}
			if refusal == nil {
				refusal = e.planPods(ctx, p, m, workload.Using(pods, m.Journal.Name))
			}
			if refusal != nil {
				m.skipped, p.Refused = true, append(p.Refused, fmt.Errorf("claim %s: %w", m.Key(), refusal))
			}
		}
	}
	if !p.Partial {
		return p, errors.Join(p.Refused...)
	}
	// A set that has no journal yet begins without the claims that were refused.
	if !slices.ContainsFunc(p.Members, func(m *Member) bool { return m.Journal.UID != "" }) {
		p.Members = p.Active()
		claims := Keys(p.Members)
		for _, m := range p.Members {
			m.Journal.Spec.Claims = claims
		}
	}
	return p, nil
}

// Active returns the members that have not been left out.
func (p *Plan) Active() []*Member { return active(p.Members) }

// Keys returns the members' claims as namespace/name.
func Keys(members []*Member) []string {
	keys := make([]string, len(members))
	for i, m := range members {
		keys[i] = m.Key()
	}
	return keys
}

func (e *Engine) chooseMethod(ctx context.Context, p *Plan) error {
	missing, err := fence.Missing(ctx, e.Config)
	// Whoever may not read the fence can still probe it, as every run does.
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	noType := len(missing) > 0 && strings.HasPrefix(missing[0], "CustomResourceDefinition/")
	switch {
	case noType && !p.InstallFence:
		return ErrNotInstalled
	case p.InstallFence && (noType || !p.Scale):
		p.Install = missing
	}
	p.Scale = p.Scale || len(missing) > len(p.Install)
	return nil
}

// checkClaim refuses a claim that would go with its pods.
func checkClaim(m *Member) error {
	if m.Claim == nil {
		return nil
	}
	if owner := metav1.GetControllerOf(m.Claim); owner != nil && owner.Kind == "Pod" {
		return fmt.Errorf("%w: it is ephemeral, and would be deleted with its pod", ErrCannotStop)
	}
	if m.Claim.DeletionTimestamp != nil && m.Journal.UID == "" && !m.Journal.Spec.Aborting {
		return fmt.Errorf("%w: it is being deleted", ErrCannotStop)
	}
	return nil
}

// planPods adds all of a claim's pods to the plan, or none.
func (e *Engine) planPods(ctx context.Context, p *Plan, m *Member, pods []*corev1.Pod) error {
	var planned []Pod
	for _, pod := range pods {
		owner, err := e.checkPod(ctx, p.Options, m, pod)
		if err != nil {
			return err
		}
		planned = append(planned, Pod{pod.Namespace, pod.Name, workload.Describe(owner)})
	}
	for _, pod := range planned {
		if slices.Contains(p.Pods, pod) {
			continue
		}
		p.Pods = append(p.Pods, pod)
		if pod.Owner == "" {
			p.Warnings = append(p.Warnings, fmt.Sprintf("pod %s/%s has no owner: it is deleted, and nothing brings it back", pod.Namespace, pod.Name))
		}
	}
	return nil
}

// checkPod returns a pod's owner, and says why the pod may not be stopped.
func (e *Engine) checkPod(ctx context.Context, opts Options, m *Member, pod *corev1.Pod) (journal.Owner, error) {
	namespace := e.workloads(m)
	owner, ownerErr := namespace.OwnerOf(ctx, pod)
	deleted, err := namespace.DeletedClaim(ctx, pod)
	switch managed := workload.Managed(pod); {
	case ownerErr != nil || err != nil:
		return owner, cmp.Or(ownerErr, err)
	case deleted != "":
		return owner, fmt.Errorf("%w: claim %s is being deleted, and only pod %s keeps it", ErrCannotStop, deleted, pod.Name)
	case !managed && !opts.DeleteUnmanaged && pod.DeletionTimestamp == nil:
		whose := "has no owner"
		if owner.Kind != "" {
			whose = "belongs to " + workload.Describe(owner)
		}
		return owner, fmt.Errorf("pod %s %s, so %w; wait until it ends", pod.Name, whose, ErrUnmanagedPods)
	case managed && opts.Scale:
		return owner, namespace.CheckScalable(ctx, owner)
	}
	return owner, nil
}

// covers reports whether approving the plan approved stopping this pod. It did
// for any pod of an owner that the plan or the journal names.
func (p *Plan) covers(m *Member, pod *corev1.Pod, owner journal.Owner) bool {
	name := workload.Describe(owner)
	return slices.ContainsFunc(m.Journal.Spec.Owners, func(known journal.Owner) bool { return workload.Describe(known) == name }) ||
		slices.ContainsFunc(p.Pods, func(planned Pod) bool {
			return planned.Namespace == pod.Namespace && planned.Owner == name && (name != "" || planned.Name == pod.Name)
		})
}

// checkVMsVisible refuses now what could not be verified later: a VM that
// Proxmox does not show may still have the disk. The refusal that it calls
// hidden holds only for volumes on shared storage.
func (e *Engine) checkVMsVisible(ctx context.Context, members []*Member) (hidden, err error) {
	rights, err := e.Proxmox.Permissions(ctx, "")
	if err != nil {
		return nil, err
	}
	if !rights.Everywhere("/vms", "VM.Audit") {
		return nil, fmt.Errorf("the token %s needs VM.Audit on /vms, to see that no VM has the disk", e.Proxmox.TokenID())
	}
	if !slices.ContainsFunc(members, func(m *Member) bool { return m.Handle.Shared() }) {
		return nil, nil
	}
	hosts, hostsErr := e.Proxmox.Hosts(ctx)
	guests, err := e.Proxmox.Guests(ctx)
	for _, host := range hosts {
		for _, guest := range guests {
			if !host.Online && guest.Host == host.Name && !guest.Container {
				hidden = fmt.Errorf("%w: it is on shared storage, and host %s is offline, so its VM %d may have the disk; bring the host back",
					ErrCannotStop, host.Name, guest.VMID)
			}
		}
	}
	return hidden, cmp.Or(hostsErr, err)
}
