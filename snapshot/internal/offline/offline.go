// Package offline runs an operation on a set of claims while their pods are
// stopped. It writes a journal for each claim, fences the claims, stops their
// pods, waits until nothing holds the volumes, calls the operation, and starts
// the pods again. Any machine can finish or abort what another began.
//
// To add an operation, implement [Operation], or [Change] if it writes to the
// volumes, and pass it to [Engine.Run] with a plan from [Engine.Plan].
package offline

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Engine holds the clients that a run uses.
type Engine struct {
	Config   *rest.Config
	Kube     kubernetes.Interface
	Dynamic  dynamic.Interface
	Proxmox  *proxmox.Client
	Commands cmdline.Builder
	Holder   string
	OnEvent  progress.Func
	// Unfinished adds to an error how to go on from the journal that it leaves.
	Unfinished func(*journal.Journal, error) error
	Waits
}

// Waits are the time limits that the caller of an operation does not choose.
type Waits struct {
	// Fence limits the wait for the API server to enforce the fence.
	Fence time.Duration
	// Short limits waits that follow a failure, or do not decide the result.
	Short time.Duration
}

// DefaultWaits allow for an API server that has only just been given the
// journal's type, and looks for new types twice a minute.
var DefaultWaits = Waits{Fence: 90 * time.Second, Short: 30 * time.Second}

// Operation is work that needs its volumes closed. A run can be killed at any
// point, so both methods must be safe to repeat.
//
// An Operation that is no [Change] must leave the volumes as they are. Its pods
// are then started again whatever goes wrong, even when the context ends: a
// schedule that is told to stop has nobody to run it again.
type Operation interface {
	// Prepare does what it can while the pods run. It reports whether they have
	// yet to be stopped; they need not be if an earlier run has done the work.
	Prepare(context.Context, *Run) (stop bool, err error)
	// Work does what is left, for [Run.Active]. Nothing holds those volumes.
	Work(context.Context, *Run) error
}

// Change is an Operation that writes to its volumes. It is done for the whole
// set or rolled back, and the fence stays up while neither is certain.
type Change interface {
	Operation
	// PrepareRollBack sets Changed on each member, and does what it can to take
	// those changes back while the pods run. It must leave the way forward open.
	PrepareRollBack(context.Context, *Run) error
	// RollBack puts a volume back as it was, and removes what was prepared for
	// it. A volume that was changed is closed by then.
	RollBack(context.Context, *Member) error
	// Finish follows the removal of the journals. It makes the change final, in
	// case an etcd restore brings them back.
	Finish(context.Context, *Member) error
}

// Member is one claim of a set.
type Member struct {
	// Journal has no UID until it has been written.
	Journal *journal.Journal
	// Claim is as it was when planned, and nil if it has been deleted.
	Claim  *corev1.PersistentVolumeClaim
	Handle csi.Handle
	Store  *storage.Storage
	// Gone means that the PersistentVolume was deleted under the operation.
	Gone bool

	// Report is what [Run.Inspect] last read of the member's storage.
	Report storage.Report
	// Changed says that the volume is not as it was, as far as this run has asked.
	Changed bool

	skipped bool
}

// Key returns the claim as namespace/name.
func (m *Member) Key() string { return m.Journal.Claim() }

// Released reports whether the volume has been given back to its pods.
func (m *Member) Released() bool { return m.Journal.Spec.Phase.Released() }

func (m *Member) held() bool { return !m.Released() }

func (m *Member) working() bool { return m.Journal.Spec.Phase == journal.Working }

// MayBeChanged reports whether the journal allows that the volume is not as it was.
func (m *Member) MayBeChanged() bool {
	switch {
	case m.Gone:
		return false
	case m.Released():
		return !m.Journal.Spec.Aborting
	}
	return m.working() || m.Journal.Spec.SwapBack
}

// Package snapshot documents these steps and errors.
const (
	StepPrepare  progress.Step = "prepare"
	StepFence    progress.Step = "fence"
	StepStop     progress.Step = "stop"
	StepDetach   progress.Step = "detach"
	StepStart    progress.Step = "start"
	StepRollBack progress.Step = "roll-back"
)

// The errors.
var (
	ErrBusy          = errors.New("another operation is unfinished")
	ErrStalePlan     = errors.New("the plan is stale; plan again")
	ErrUnmanagedPods = errors.New("deleting it is more than a restart")
	ErrCannotStop    = errors.New("the volume cannot be taken from its pods safely")
	ErrNotInstalled  = errors.New("the restore journal's resource type is not installed")
	ErrNoFence       = errors.New("the API server does not enforce the fence")
	ErrRolledBack    = errors.New("nothing was restored, and the workload was put back")

	errTimeout = errors.New("timed out")
)

// notMoved is [ErrRolledBack] in the words of a move.
type notMoved struct{}

func (notMoved) Error() string { return "nothing was moved, and the workload was put back" }
func (notMoved) Unwrap() error { return ErrRolledBack }

// InUseError says who still had a volume when the wait for it ran out.
type InUseError struct {
	// Holders are pods, VolumeAttachments, VMs or processes on the host.
	Holders []string
}

func (e *InUseError) Error() string {
	return "timed out waiting for the volume to be free: " + strings.Join(e.Holders, "\n  ")
}

// NotReadyError says that the work on the volumes is done, but that pods did
// not become Ready in time.
type NotReadyError struct {
	// Reasons has one entry for each claim whose pods are not Ready.
	Reasons []string
}

func (e *NotReadyError) Error() string {
	return "the pods are not Ready:\n  " + strings.Join(e.Reasons, "\n  ")
}

func isNotReady(err error) bool {
	_, is := errors.AsType[*NotReadyError](err)
	return is
}

func (e *Engine) journals() journal.Store { return journal.NewStore(e.Dynamic) }

func (e *Engine) workloads(m *Member) workload.Namespace {
	return workload.Namespace{Kube: e.Kube, Dynamic: e.Dynamic, Name: m.Journal.Namespace}
}

// Where returns the members for which keep is true.
func Where(members []*Member, keep func(*Member) bool) []*Member {
	var kept []*Member
	for _, m := range members {
		if keep(m) {
			kept = append(kept, m)
		}
	}
	return kept
}

func active(members []*Member) []*Member {
	return Where(members, func(m *Member) bool { return !m.skipped })
}

// byNamespace keeps the members' order.
func byNamespace(members []*Member) [][]*Member {
	var groups [][]*Member
	for i, m := range members {
		if i == 0 || m.Journal.Namespace != members[i-1].Journal.Namespace {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], m)
	}
	return groups
}
