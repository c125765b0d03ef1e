package snapshot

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
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/kubewatch"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// The new claim is its own journal: it is created first, names its volume to
// be, and cannot be used before that exists.
const (
	// restoredFrom holds CLAIM@SNAPSHOT.
	restoredFrom = "kubepve.dev/restored-from"
	// restoredVolume holds the snapshot's handle, since a claim of one name can
	// have had several volumes.
	restoredVolume = "kubepve.dev/restored-from-volume"
	// unbound holds the choice of snapshot, until the claim is bound.
	unbound = "kubepve.dev/restoring"
)

// clone is a restore to a new claim.
type clone struct {
	source located
	// claim has no UID until it has been created.
	claim     *corev1.PersistentVolumeClaim
	pv        *corev1.PersistentVolume
	disk      string
	growsFrom int64
	timeout   time.Duration
}

func (s *survey) planRestoreToNewClaim(ctx context.Context, opts RestoreOptions, choice journal.Choice) (*RestorePlan, error) {
	if len(opts.Claims) != 1 || len(opts.Workloads) > 0 {
		return nil, errors.New("a new claim takes the snapshot of one claim")
	}
	if err := checkObjectName(opts.To); err != nil {
		return nil, err
	}
	if s.region == "" {
		return nil, fmt.Errorf("no volume is left to tell the driver's region from; %w", ErrNoRegion)
	}
	namespace, from, volume := opts.scope(), opts.Claims[0], ""
	begun := s.claims[key(namespace, opts.To)]
	if begun != nil {
		claim, snapshot := cloneSource(begun)
		if claim != key(namespace, from) || journal.ParseChoice(begun.Annotations[unbound]) != choice && snapshot != opts.Snapshot {
			return nil, fmt.Errorf("claim %s exists already; choose another name", key(namespace, opts.To))
		}
		opts, volume = RestoreOptions{Snapshot: snapshot, To: opts.To, StopOptions: opts.StopOptions}, begun.Annotations[restoredVolume]
	}
	source, err := s.chooseAnywhere(ctx, key(namespace, from), volume, opts)
	if err != nil {
		return nil, err
	}
	pv, err := s.volumeLike(ctx, source)
	if err != nil {
		return nil, err
	}
	if err := source.store.report.Space.Check(DefaultMinFree); err != nil {
		s.warn("storage %s: %v", source.store, err)
	}

	claim := begun
	if claim == nil {
		claim = s.claimLike(source)
		claim.Namespace, claim.Name = namespace, opts.To
		claim.Annotations = labels.Merge(claim.Annotations, labels.Set{restoredFrom: from + "@" + source.Name, restoredVolume: source.Handle, unbound: choice.String()})
		claim.Spec.VolumeName, claim.Spec.StorageClassName = "pvc-"+string(uuid.NewUUID()), &pv.Spec.StorageClassName
		claim.Spec.AccessModes, claim.Spec.VolumeMode = pv.Spec.AccessModes, pv.Spec.VolumeMode
	}
	handle := s.handle(source.store, source.stored.Volume).ForPV(claim.Spec.VolumeName, s.ownerVMID(ctx))
	if made := s.volumes[claim.Spec.VolumeName]; made != nil {
		if handle, err = csi.HandleOf(made); err != nil {
			return nil, err
		}
	}
	pv.Name, pv.Spec.Capacity, pv.Spec.CSI.VolumeHandle = claim.Spec.VolumeName, storageOf(source.Size), handle.String()
	grows := growsFrom(pv, source.stored, source.Size)
	plan := &RestorePlan{
		Volumes:  []RestoreVolume{{Namespace: namespace, Claim: opts.To, From: source.Snapshot, Size: source.Size, GrowsFrom: grows}},
		Warnings: s.warnings,
		clone:    &clone{source: source, claim: claim, pv: pv, disk: handle.Disk, growsFrom: grows, timeout: cmp.Or(opts.Timeout, DefaultTimeout)},
	}
	plan.sealed = seal(plan)
	return plan, nil
}

// ownerVMID returns the VMID that the driver puts in the names of its disks. For
// a caller who may not read its config, the newest disk that it made tells.
func (s *survey) ownerVMID(ctx context.Context) int {
	if driver, err := csi.Find(ctx, s.client.kube); err == nil {
		return driver.Config.OwnerVMID
	}
	owner, newest := csi.DefaultOwnerVMID, time.Time{}
	for _, v := range s.disks {
		if v.ForPV(v.PV.Name, v.Owner()) == v.Handle && v.PV.CreationTimestamp.After(newest) {
			owner, newest = v.Owner(), v.PV.CreationTimestamp.Time
		}
	}
	return owner
}

// chooseAnywhere also considers the volumes that the claim had earlier, unless
// a handle names one.
func (s *survey) chooseAnywhere(ctx context.Context, claim, handle string, opts RestoreOptions) (located, error) {
	found, err := s.list(ctx)
	if err != nil {
		return located{}, s.explainNotFound(err)
	}
	found = slices.DeleteFunc(found, func(one located) bool { return handle != "" && one.Handle != handle })
	var candidates []storage.Snapshot
	for _, one := range found {
		candidates = append(candidates, one.stored)
	}
	for _, p := range s.sortedStores() {
		heldTheClaim := len(p.disks) > 0 || slices.ContainsFunc(found, func(one located) bool { return one.store == p })
		if err := opts.checkChoosable(p); err != nil && heldTheClaim {
			return located{}, err
		}
	}
	name, _, err := opts.choose(map[string][]storage.Snapshot{claim: candidates})
	if err != nil {
		return located{}, s.explainNotFound(err)
	}
	found = slices.DeleteFunc(found, func(one located) bool { return one.Name != name || !opts.accepts(one.stored) })
	newest := found[len(found)-1]
	if len(found) > 1 {
		s.warn("%d volumes of %s have a snapshot named %s; this is the newest, and a time chooses another", len(found), claim, name)
	}
	return newest, nil
}

func (c *Client) restoreToNewClaim(ctx context.Context, plan *RestorePlan) (RestoreResult, error) {
	claim := plan.clone.claim
	subject := key(claim.Namespace, claim.Name)
	if claim.UID == "" {
		var err error
		if claim, err = c.kube.CoreV1().PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{}); err != nil {
			return RestoreResult{}, fmt.Errorf("creating claim %s: %w", subject, err)
		}
	}
	if err := c.fill(ctx, plan.clone, claim); err != nil {
		c.onEvent.Report(subject, progress.Failed, "stopped")
		return RestoreResult{}, fmt.Errorf("claim %s: %w\nRun the same command to go on, or delete that claim; the original is not touched", subject, err)
	}
	c.onEvent.Report(subject, progress.Done, "restored")
	return RestoreResult{Volumes: plan.Volumes}, nil
}

func (c *Client) fill(ctx context.Context, clone *clone, claim *corev1.PersistentVolumeClaim) error {
	subject := key(claim.Namespace, claim.Name)
	c.onEvent.In(StepCopy).Report(subject, progress.Working, "copying snapshot %s", clone.source.Name)
	// The disk's name is the claim's own, and appears only when it is whole.
	if _, err := clone.source.store.ops.Clone(ctx, clone.source.stored, clone.disk, clone.source.Size); err != nil && !errors.Is(err, storage.ErrExists) {
		return err
	}
	pv := clone.pv.DeepCopy()
	pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	if _, err := c.kube.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating its PersistentVolume: %w", err)
	}

	c.onEvent.In(StepBind).Report(subject, progress.Working, "waiting for the claim to be bound")
	claims := c.kube.CoreV1().PersistentVolumeClaims(claim.Namespace)
	waiting, cancel := context.WithTimeoutCause(ctx, clone.timeout, errors.New("timed out"))
	defer cancel()
	err := kubewatch.Until(waiting, claims, metav1.ListOptions{FieldSelector: "metadata.name=" + claim.Name}, func(found []*corev1.PersistentVolumeClaim) (bool, error) {
		if len(found) == 0 || found[0].UID != claim.UID {
			return false, errors.New("it has been deleted")
		}
		return found[0].Status.Phase == corev1.ClaimBound, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for it to be bound to %s: %w", pv.Name, err)
	}
	c.growFilesystem(ctx, claim, pv, clone.growsFrom)
	_, err = claims.Patch(ctx, claim.Name, types.MergePatchType, []byte(`{"metadata":{"annotations":{"`+unbound+`":null}}}`), metav1.PatchOptions{})
	return err
}

// cloneSource returns the claim and snapshot that an unfinished restore to this
// claim reads, or nothing.
func cloneSource(claim *corev1.PersistentVolumeClaim) (source, snapshot string) {
	name, snapshot, ok := strings.Cut(claim.Annotations[restoredFrom], "@")
	if !ok || claim.Annotations[unbound] == "" {
		return "", ""
	}
	return key(claim.Namespace, name), snapshot
}
