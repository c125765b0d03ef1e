package snapshot

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
)

// DefaultTimeout is the default of StopOptions.Timeout.
const DefaultTimeout = 5 * time.Minute

// StopOptions says how pods are kept off a volume.
type StopOptions struct {
	// Timeout limits the wait for the volumes to be free, and again the wait
	// for the pods to be Ready.
	Timeout time.Duration
	// DeleteUnmanaged allows deleting bare pods, which nothing brings back, and
	// the pods of Jobs, which count that as a failure.
	DeleteUnmanaged bool
	// InstallFence installs the parts of the fence that are missing.
	InstallFence bool
	// Scale scales workloads down even if the cluster has the fence.
	Scale bool
}

// StopMethod is what keeps pods away.
type StopMethod string

const (
	// ByFence has the API server refuse new pods for the claims, and changes no
	// workload.
	ByFence StopMethod = "fence"
	// ByScaling scales Deployments and StatefulSets to zero and back. It serves
	// where the cluster lacks the fence's policy.
	ByScaling StopMethod = "scale"
)

// Stop is the part of a plan that concerns pods.
type Stop struct {
	Method StopMethod `json:"method"`
	// Install has the parts of the fence that will be installed. If the policy
	// is then refused, the method becomes ByScaling.
	Install []string `json:"install,omitempty"`
	Pods    []Pod    `json:"pods"`
}

// Pod is a pod that will be stopped.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Owner is as in "statefulset/db", and empty for a bare pod.
	Owner string `json:"owner,omitempty"`
}

func (c *Client) engine() *offline.Engine {
	return &offline.Engine{
		Config: c.config, Kube: c.kube, Dynamic: c.dynamic, Proxmox: c.proxmox,
		Commands: c.commands, Holder: c.holder, OnEvent: c.onEvent, Waits: c.waits,
		Unfinished: func(j *journal.Journal, err error) error {
			return &UnfinishedError{Operation: c.operationOf(j), Err: err}
		},
	}
}

// planStop completes a request with the members, and checks that the pods of
// those for which stops is true can be stopped. If there are none, Stop is nil.
func (s *survey) planStop(ctx context.Context, request offline.Request, members []*member, stops func(*member) bool, opts StopOptions) (*offline.Plan, *Stop, error) {
	if opts.Timeout < 0 {
		return nil, nil, errors.New("the timeout cannot be negative")
	}
	request.Options = offline.Options(opts)
	request.Timeout = cmp.Or(opts.Timeout, DefaultTimeout)
	for _, m := range members {
		if request.Members = append(request.Members, m.Member); stops(m) {
			request.Stopping = append(request.Stopping, m.Member)
		}
	}
	plan, err := s.client.engine().Plan(ctx, request)
	if err != nil || len(request.Stopping) == 0 {
		return plan, nil, err
	}
	s.warnings = append(s.warnings, plan.Warnings...)
	stop := &Stop{Method: ByFence, Install: plan.Install, Pods: []Pod{}}
	if plan.Scale {
		stop.Method = ByScaling
	}
	for _, pod := range plan.Pods {
		stop.Pods = append(stop.Pods, Pod(pod))
	}
	return plan, stop, nil
}
