package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// Action is a kind of repair.
type Action string

const (
	// Label sets a Node's region or zone.
	Label Action = "label"
	// Detach takes a ghost out of a VM, and keeps the disk.
	Detach Action = "detach"
)

// Repair is a change that cannot lose data.
type Repair struct {
	Action  Action `json:"action"`
	Subject string `json:"subject"`
	Node    string `json:"node"`
	// Labels are for [Label], and the rest for [Detach].
	Labels map[string]string `json:"labels,omitempty"`
	Host   string            `json:"host,omitempty"`
	VMID   int               `json:"vmid,omitempty"`
	Slot   string            `json:"slot,omitempty"`
	Disk   string            `json:"disk,omitempty"`
}

// String says what the repair does.
func (r Repair) String() string {
	if r.Action == Label {
		return fmt.Sprintf("label node %s with %s", r.Node, labels.Set(r.Labels))
	}
	return fmt.Sprintf("detach %s from %s of VM %d on %s (node %s)", r.Disk, r.Slot, r.VMID, r.Host, r.Node)
}

// Repairs returns what [Client.Fix] would do about the findings.
func (r *Report) Repairs() []Repair {
	var repairs []Repair
	for _, f := range r.Findings {
		repairs = append(repairs, f.Repairs...)
	}
	return repairs
}

// FixOptions tunes [Client.Fix].
type FixOptions struct {
	// Wait is how long a ghost must stay one before it is detached, by default a minute.
	Wait time.Duration
	// MaxDetaches is how many ghosts one call detaches at most, by default 3. Many
	// at once suggest a fault that a person should look at.
	MaxDetaches int
	OnEvent     progress.Func
}

// FixResult says what became of each repair that did not fail.
type FixResult struct {
	Done []Repair `json:"done"`
	Left []Left   `json:"left"`
}

// Left is a repair that was not made, since it was no longer called for or safe.
type Left struct {
	Repair
	Reason string `json:"reason"`
}

// Fix makes repairs from a [Report]. It takes none on trust: just before each, it
// reads the cluster again and goes on only if it would propose the same repair now.
// A ghost must also be one both before and after the wait. A repair that fails
// does not stop the others.
func (c *Client) Fix(ctx context.Context, repairs []Repair, opts FixOptions) (FixResult, error) {
	result := FixResult{Done: []Repair{}, Left: []Left{}}
	if opts.Wait < 0 || opts.MaxDetaches < 0 {
		return result, errors.New("the wait and the number of detaches cannot be negative")
	}
	opts.Wait, opts.MaxDetaches = cmp.Or(opts.Wait, time.Minute), cmp.Or(opts.MaxDetaches, 3)
	if len(repairs) == 0 {
		return result, nil
	}
	f := &fixer{client: c, opts: opts, result: result}
	s, err := f.look(ctx)
	if err != nil {
		return result, err
	}
	var ghosts []Repair
	for _, repair := range repairs {
		switch finding := f.confirm(s, repair); {
		case finding == nil:
		case repair.Action == Label:
			f.record(repair, f.label(ctx, finding.node, repair))
		case len(ghosts) == opts.MaxDetaches:
			f.leave(repair, fmt.Sprintf("one run detaches at most %d", opts.MaxDetaches))
		default:
			ghosts = append(ghosts, repair)
			opts.OnEvent.Report(repair.Subject, progress.Working, "waiting %s to see that it stays a ghost", opts.Wait)
		}
	}
	if len(ghosts) > 0 {
		f.problems = append(f.problems, f.detachAfterWait(ctx, ghosts))
	}
	return f.result, errors.Join(f.problems...)
}

type fixer struct {
	client   *Client
	opts     FixOptions
	result   FixResult
	problems []error
}

// look reads Kubernetes last, so that what it says of pods and Nodes is newer than
// the digest under which a disk is detached.
func (f *fixer) look(ctx context.Context) (*survey, error) {
	return f.client.survey(ctx, scope{setup: true, rereadAll: true})
}

// confirm returns the finding that calls for the repair now, if one does.
func (f *fixer) confirm(s *survey, repair Repair) *Finding {
	reason := "it is no longer needed"
	for _, finding := range s.examine(linkCheckers, nil, DoctorOptions{}).Findings {
		if slices.ContainsFunc(finding.Repairs, func(r Repair) bool { return r.String() == repair.String() && r.Action == repair.Action }) {
			return &finding
		}
		if finding.Subject == repair.Subject {
			reason = finding.Evidence[len(finding.Evidence)-1]
		}
	}
	f.leave(repair, reason)
	return nil
}

func (f *fixer) leave(repair Repair, reason string) {
	f.result.Left = append(f.result.Left, Left{repair, reason})
	f.opts.OnEvent.Report(repair.Subject, progress.Done, "left alone: %s", reason)
}

func (f *fixer) record(repair Repair, err error) {
	if err != nil {
		f.problems = append(f.problems, fmt.Errorf("%s: %w", repair, err))
		f.opts.OnEvent.Report(repair.Subject, progress.Failed, "could not %s", repair)
		return
	}
	f.result.Done = append(f.result.Done, repair)
	f.opts.OnEvent.Report(repair.Subject, progress.Done, "done: %s", repair)
}

func (f *fixer) label(ctx context.Context, n *node, repair Repair) error {
	// The UID makes the patch fail if the Node has been replaced.
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": n.UID, "labels": repair.Labels}})
	if err == nil {
		_, err = f.client.kube.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "kubepve"})
	}
	return err
}

func (f *fixer) detachAfterWait(ctx context.Context, ghosts []Repair) error {
	if err := wait.Sleep(ctx, f.opts.Wait); err != nil {
		return fmt.Errorf("waiting to see that the ghosts stay; none was detached: %w", err)
	}
	for _, repair := range ghosts {
		s, err := f.look(ctx)
		if err != nil {
			return err
		}
		finding := f.confirm(s, repair)
		if finding == nil {
			continue
		}
		switch err := f.detach(ctx, s, finding.volume, repair); {
		case errors.Is(err, proxmox.ErrConflict):
			f.leave(repair, "the VM's config changed at the last moment")
		case errors.Is(err, errWantedAgain):
			f.leave(repair, err.Error())
		default:
			f.record(repair, err)
		}
	}
	return nil
}

var errWantedAgain = errors.New("Kubernetes asked for the volume there at the last moment, so it is attached again") //nolint:staticcheck // A name.

func (f *fixer) detach(ctx context.Context, s *survey, v *volume, repair Repair) error {
	pve, before := f.client.proxmox, s.vms[repair.VMID].value
	failure := pve.DetachDisk(ctx, before.Ref, repair.Slot, before.Digest)
	if errors.Is(failure, proxmox.ErrConflict) {
		return failure
	}
	// A detach that failed, or was interrupted, may still have happened or be pending.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	// The driver reports a disk that it finds in place as attached, and changes no
	// config, so the digest cannot guard against an attachment made just now.
	if err := s.readAttachments(ctx); err != nil {
		return fmt.Errorf("the disk may be detached, and whether it is wanted again is unknown: %w", err)
	}
	wanted := slices.ContainsFunc(s.attachments, func(a storagev1.VolumeAttachment) bool {
		return a.Spec.NodeName == repair.Node && *a.Spec.Source.PersistentVolumeName == v.pv.Name
	})
	after, err := pve.VM(ctx, before.Ref)
	if err != nil {
		return err
	}
	_, held := after.Next().SlotOf(v.id())
	switch {
	case wanted && held:
		return errWantedAgain
	case wanted && after.Next().Options[repair.Slot] == "":
		putBack := proxmox.UpdateOptions{Set: proxmox.VMOptions{repair.Slot: before.Options[repair.Slot]}, Digest: after.Digest}
		if err := pve.UpdateVM(ctx, before.Ref, putBack); err != nil {
			return fmt.Errorf("the volume is wanted there again, and putting it back failed: %s", err.Error())
		}
		return errWantedAgain
	case wanted:
		return errors.New("the volume is wanted there again, and its slot is taken; run the doctor again")
	}
	if disk, still := after.Disk(repair.Slot); failure == nil && still && disk.Volume == v.id() {
		return errors.New("the guest has not let go of the disk, so its removal is pending")
	}
	return failure
}
