package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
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

const scalingWarning = "workloads are scaled to zero instead of fenced, so all their pods stop; " +
	"Argo CD, Flux, an autoscaler or an operator may scale them back up, so pause those first"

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

func newID() string { return strings.ToLower(rand.Text()[:12]) }

// draft returns a member whose journal has yet to be written.
func (s *survey) draft(v *volume, shared journal.Spec) *member {
	j := &journal.Journal{Spec: journal.Spec{
		ID: shared.ID, Operation: shared.Operation, Request: shared.Request, Snapshot: shared.Snapshot, Claims: shared.Claims,
		Phase: journal.Preparing, PersistentVolume: v.pv.Name, Handle: v.handle.String(), Host: v.pool.host,
		Identity: v.pool.report.Volumes[v.handle.Disk].Identity,
	}}
	j.Namespace, j.Name = split(v.key)
	if replaced := s.journals[v.key]; replaced != nil {
		// Its pods may not have been created yet, and are still expected.
		j.Spec.Pods, j.Spec.Owners = replaced.Spec.Pods, replaced.Spec.Owners
	}
	return &member{volume: v, journal: j}
}

func keysOf(volumes []*volume) []string {
	keys := make([]string, len(volumes))
	for i, v := range volumes {
		keys[i] = v.key
	}
	return keys
}

// widen reads the whole cluster if the operation reaches beyond the namespace
// that was asked for. It fails if a journal of the operation cannot be read,
// which would otherwise pass for one that is finished.
func (s *survey) widen(ctx context.Context, j *journal.Journal) error {
	var problems []error
	scope := s.selection.scope()
	if scope != "" && slices.ContainsFunc(j.Spec.Claims, func(claim string) bool { return !strings.HasPrefix(claim, scope+"/") }) {
		problems = append(problems, s.readClaims(ctx, ""), s.readJournals(ctx, ""))
	}
	for _, claim := range j.Spec.Claims {
		problems = append(problems, s.badJournals[claim])
	}
	return errors.Join(problems...)
}

// journalsOf returns the journals that remain of the operation that j is in.
func (s *survey) journalsOf(j *journal.Journal) (present []*journal.Journal, missing []string) {
	for _, claim := range j.Spec.Claims {
		if other := s.journals[claim]; other != nil && other.Spec.ID == j.Spec.ID {
			present = append(present, other)
		} else {
			missing = append(missing, claim)
		}
	}
	return present, missing
}

// memberOf goes by the journal's PersistentVolume, which outlasts a claim that
// was deleted meanwhile, and checks that the journal tells the truth about it.
func (s *survey) memberOf(j *journal.Journal) (*member, error) {
	pv := s.volumes[j.Spec.PersistentVolume]
	if pv == nil {
		return s.memberWithoutVolume(j)
	}
	if pv.Spec.CSI == nil || pv.Spec.CSI.VolumeHandle != j.Spec.Handle ||
		pv.Spec.ClaimRef == nil || key(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name) != j.Claim() {
		return nil, s.client.strayJournal(j)
	}
	v, err := s.locateVolume(j.Claim(), pv, j.Spec.Host)
	return &member{volume: v, journal: j}, err
}

// memberWithoutVolume has only the journal's word to go by, so it keeps off a disk
// that has become another PersistentVolume's.
func (s *survey) memberWithoutVolume(j *journal.Journal) (*member, error) {
	handle, err := csi.ParseHandle(j.Spec.Handle)
	if err != nil || s.volumesByHandle()[handle] != nil {
		return nil, s.client.strayJournal(j)
	}
	// It may have been the last volume to tell the region from.
	s.region = cmp.Or(s.region, handle.Region)
	v, err := s.locateHandle(j.Claim(), nil, handle, j.Spec.Host)
	if err != nil {
		return nil, errors.Join(err, s.client.strayJournal(j))
	}
	return &member{volume: v, journal: j}, nil
}

func (c *Client) strayJournal(j *journal.Journal) error {
	return fmt.Errorf("claim %s no longer has the volume %s that its journal is about; remove the journal with: kubectl delete restores.kubepve.dev %s -n %s\n"+
		"Host %s may still have a copy of %s that was prepared for it, with \"new\" and %q in its name",
		j.Claim(), j.Spec.PersistentVolume, j.Name, j.Namespace, j.Spec.Host, j.Spec.Handle, j.Spec.ID)
}

// resume returns the members that the operation of j still has to see to.
func (s *survey) resume(ctx context.Context, j *journal.Journal) ([]*member, error) {
	if err := s.widen(ctx, j); err != nil {
		return nil, err
	}
	present, missing := s.journalsOf(j)
	var members []*member
	begun, released := false, true
	for _, one := range present {
		if one.Spec.Aborting && one.Spec.Operation == journal.Restore {
			return nil, s.client.busy(one)
		}
		begun, released = begun || one.Spec.Phase != journal.Preparing, released && one.Spec.Phase.Released()
		m, err := s.memberOf(one)
		if err != nil {
			return nil, err
		}
		if m.gone() {
			return nil, fmt.Errorf("claim %s: its volume %s has been deleted, so its %s cannot be finished; clear it away with: %s",
				m.key, one.Spec.PersistentVolume, s.client.operationOf(one).Kind, s.client.operationOf(one).AbortCommand)
		}
		members = append(members, m)
	}
	switch {
	case released:
		// Those without a journal have finished, and must not be done again.
		missing = nil
	case begun && len(missing) > 0:
		return nil, fmt.Errorf("the journal of %s has been removed, so its set cannot be finished; roll back the rest with: %s", missing[0], s.client.operationOf(j).AbortCommand)
	}
	var unwritten []*volume
	for _, claim := range missing {
		if other := s.journals[claim]; other != nil {
			return nil, s.client.busy(other)
		}
		v, err := s.locate(claim)
		if err != nil {
			return nil, err
		}
		unwritten = append(unwritten, v)
	}
	s.inspect(ctx)
	for _, v := range unwritten {
		if _, err := v.state(); err != nil {
			return nil, err
		}
		members = append(members, s.draft(v, j.Spec))
	}
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(a.key, b.key) })
	return members, nil
}

// planRun decides how pods would be stopped, and checks that those of the
// members in stopping can be.
func (s *survey) planRun(ctx context.Context, members, stopping []*member, opts StopOptions) (*run, *Stop, error) {
	if opts.Timeout < 0 {
		return nil, nil, errors.New("the timeout cannot be negative")
	}
	opts.Timeout = cmp.Or(opts.Timeout, DefaultTimeout)
	r := &run{client: s.client, clusterID: s.clusterID, opts: opts, members: members}
	stop, err := s.chooseMethod(ctx, opts)
	if err != nil {
		return nil, nil, err
	}
	r.method = stop.Method
	if len(stopping) == 0 {
		return r, nil, nil
	}
	r.install = len(stop.Install) > 0
	if stop.Method == ByScaling {
		s.warn("%s", scalingWarning)
	}
	problems := []error{s.checkVMsVisible(ctx, stopping)}
	for _, group := range byNamespace(stopping) {
		problems = append(problems, s.planPods(ctx, r, group, stop))
	}
	return r, stop, errors.Join(problems...)
}

func (s *survey) chooseMethod(ctx context.Context, opts StopOptions) (*Stop, error) {
	missing, err := fence.Missing(ctx, s.client.config)
	// Whoever may not read the fence can still probe it, as every run does.
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	noType := len(missing) > 0 && strings.HasPrefix(missing[0], "CustomResourceDefinition/")
	stop := &Stop{Method: ByFence, Pods: []Pod{}}
	switch {
	case noType && !opts.InstallFence:
		return nil, ErrNotInstalled
	case opts.InstallFence && (noType || !opts.Scale):
		stop.Install = missing
	}
	if opts.Scale || len(missing) > len(stop.Install) {
		stop.Method = ByScaling
	}
	return stop, nil
}

func (s *survey) planPods(ctx context.Context, r *run, members []*member, stop *Stop) error {
	namespace := s.client.workloads(members[0].journal.Namespace)
	pods, err := namespace.Pods(ctx)
	if err != nil {
		return err
	}
	var problems []error
	for _, m := range members {
		if claim := s.claims[m.key]; claim != nil && metav1.GetControllerOf(claim) != nil && metav1.GetControllerOf(claim).Kind == "Pod" {
			problems = append(problems, fmt.Errorf("claim %s is an ephemeral volume, and would be deleted with its pod; use restore --to", m.key))
		}
		for _, pod := range workload.Using(pods, m.journal.Name) {
			owner, err := r.admit(ctx, pod)
			planned := Pod{Namespace: pod.Namespace, Name: pod.Name, Owner: workload.Describe(owner)}
			if slices.Contains(stop.Pods, planned) {
				continue
			}
			stop.Pods, problems = append(stop.Pods, planned), append(problems, err)
			if planned.Owner == "" {
				s.warn("pod %s/%s has no owner: it is deleted, and nothing brings it back", pod.Namespace, pod.Name)
			}
		}
	}
	return errors.Join(problems...)
}

// checkVMsVisible refuses now what could not be verified later: a VM that
// Proxmox does not show may still have the disk.
func (s *survey) checkVMsVisible(ctx context.Context, members []*member) error {
	rights, err := s.client.proxmox.Permissions(ctx, "")
	if err != nil {
		return err
	}
	if !rights.Everywhere("/vms", "VM.Audit") {
		return fmt.Errorf("the token %s needs VM.Audit on /vms, to see that no VM has the disk", s.client.proxmox.TokenID())
	}
	i := slices.IndexFunc(members, func(m *member) bool { return m.handle.Shared() })
	if i < 0 {
		return nil
	}
	guests, err := s.client.proxmox.Guests(ctx)
	if err != nil {
		return err
	}
	for _, host := range s.hosts {
		for _, guest := range guests {
			if !host.Online && guest.Host == host.Name && !guest.Container {
				return fmt.Errorf("claim %s is on shared storage, and host %s is offline, so its VM %d may have the disk; bring the host back, or use restore --to",
					members[i].key, host.Name, guest.VMID)
			}
		}
	}
	return nil
}
