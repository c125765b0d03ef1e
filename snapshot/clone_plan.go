package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
)

// The new claim is its own journal: it is created first, names its volume to
// be, and cannot be used before that exists.
const (
	// restoredFrom holds [NAMESPACE/]CLAIM@NAME.
	restoredFrom = "kubepve.dev/restored-from"
	// restoredVolume holds the source's handle, since a claim of one name can
	// have had several volumes.
	restoredVolume = "kubepve.dev/restored-from-volume"
	// restoredKind is there if the source is a backup or a disk.
	restoredKind = "kubepve.dev/restored-from-kind"
	// unbound holds the choice of snapshot, and unboundOn the [HOST]/STORAGE of
	// a disk that is to be made, until the claim is bound.
	unbound   = "kubepve.dev/restoring"
	unboundOn = "kubepve.dev/restoring-on"
)

// cloneSource returns the claim and snapshot that an unfinished restore to this
// claim reads, or nothing.
func cloneSource(claim *corev1.PersistentVolumeClaim) (source, snapshot string) {
	if claim.Annotations[unbound] == "" {
		return "", ""
	}
	return madeFrom(claim)
}

func madeFrom(claim *corev1.PersistentVolumeClaim) (source, snapshot string) {
	source, snapshot, _ = strings.Cut(claim.Annotations[restoredFrom], "@")
	if !strings.Contains(source, "/") {
		source = key(claim.Namespace, source)
	}
	return source, snapshot
}

// isSourceOf reports whether a claim was made from this very source.
func (one located) isSourceOf(claim *corev1.PersistentVolumeClaim) bool {
	source, name := madeFrom(claim)
	return source == one.key() && name == one.Name && claim.Annotations[restoredKind] == one.kindToRecord() &&
		cmp.Or(claim.Annotations[restoredVolume], one.Handle) == one.Handle
}

func (one located) kindToRecord() string {
	if one.Kind == FromBackup || one.Kind == FromDisk {
		return string(one.Kind)
	}
	return ""
}

func (s *survey) planRestoreToNewClaims(ctx context.Context, opts RestoreOptions, choice journal.Choice) (*RestorePlan, error) {
	if s.region == "" {
		return nil, fmt.Errorf("no volume is left to tell the driver's region from; %w", ErrNoRegion)
	}
	if namespace, _, has := strings.Cut(opts.To, "/"); has && s.selection.scope() != "" && namespace != s.selection.scope() {
		if err := cmp.Or(checkObjectName(namespace), s.readClaims(ctx, namespace)); err != nil {
			return nil, err
		}
	}
	all, err := s.sourcesAnywhere(ctx, opts)
	if err != nil {
		return nil, err
	}
	names, err := opts.newNames(slices.Sorted(maps.Keys(all)))
	if err != nil {
		return nil, err
	}
	// A set that was begun goes on with what it chose then.
	begun := false
	for from, to := range names {
		if claim := s.claims[to]; claim != nil && claim.Annotations[unbound] != "" {
			source, name := madeFrom(claim)
			if source == from && (journal.ParseChoice(claim.Annotations[unbound]) == choice || name == opts.Snapshot) {
				begun, opts.Snapshot = true, name
				all[from] = slices.DeleteFunc(all[from], func(one located) bool { return one.Name == name && !one.isSourceOf(claim) })
			}
		}
	}
	picked, err := s.pick(ctx, all, opts)
	if err != nil {
		return nil, err
	}
	plan := &RestorePlan{timeout: cmp.Or(opts.Timeout, DefaultTimeout)}
	for _, from := range slices.Sorted(maps.Keys(picked)) {
		source := picked[from]
		if claim := s.claims[names[from]]; claim != nil && (!begun || !source.isSourceOf(claim)) {
			return nil, fmt.Errorf("claim %s exists already; choose another name", names[from])
		}
		if err := s.checkNotAnew(source, nil); err != nil && opts.Latest && !begun {
			s.warn("%s was made anew, and %s is of its new volume, which may be empty; its earlier volume has others", from, source)
		}
		if err := s.planClone(ctx, plan, source, cloneOptions{key: names[from], choice: choice, place: opts.Place}); err != nil {
			return nil, fmt.Errorf("claim %s: %w", names[from], err)
		}
	}
	plan.Warnings = s.warnings
	plan.sealed = seal(plan)
	return plan, nil
}

// sourcesAnywhere also has those of claims that are gone, and of their earlier volumes.
func (s *survey) sourcesAnywhere(ctx context.Context, opts RestoreOptions) (sources, error) {
	claims, err := s.match(ctx)
	if err != nil {
		return nil, err
	}
	if opts.From != nil {
		for _, one := range s.backups {
			// In a sweep, a claim that is gone counts if it is in the chosen set.
			if s.selection.Matches(one.Namespace, one.Claim, one.backup.Labels) && one.Name == opts.Snapshot {
				claims = append(claims, one.key())
			}
		}
		return s.backupsOf(claims, opts)
	}
	found, err := s.list(ctx)
	if err != nil {
		return nil, s.explainNotFound(err)
	}
	for _, p := range s.sortedStores() {
		heldAClaim := len(p.disks) > 0 || slices.ContainsFunc(found, func(one located) bool { return one.store == p })
		if err := opts.checkChoosable(p); err != nil && heldAClaim {
			return nil, err
		}
	}
	all := sources{}
	for _, claim := range claims {
		all[claim] = nil
	}
	for _, one := range found {
		if slices.Contains(claims, one.key()) || one.Name == opts.Snapshot {
			all.add(one)
		}
	}
	return all, nil
}

// newNames maps each claim to the one that is made from it.
func (o RestoreOptions) newNames(claims []string) (map[string]string, error) {
	namespace, name, hasNamespace := strings.Cut(o.To, "/")
	if !hasNamespace {
		namespace, name = "", o.To
	}
	one := len(o.Claims) == 1 && len(o.Workloads) == 0
	if !one && name != "" && (len(o.Workloads) != 1 || len(o.Claims) > 0) {
		return nil, errors.New("a new name is for one claim or one workload; to copy several claims, give only their new namespace, with a slash after it")
	}
	names := map[string]string{}
	for _, claim := range claims {
		oldNamespace, newName := split(claim)
		if one {
			newName = cmp.Or(name, newName)
		} else if name != "" {
			_, workload := split(o.Workloads[0])
			newName = renamed(newName, workload, name)
		}
		to := key(cmp.Or(namespace, oldNamespace), newName)
		if err := errors.Join(checkObjectName(cmp.Or(namespace, oldNamespace)), checkObjectName(newName)); err != nil {
			return nil, err
		}
		if slices.Contains(slices.Collect(maps.Values(names)), to) {
			return nil, fmt.Errorf("two claims would become %s; restore one namespace at a time", to)
		}
		names[claim] = to
	}
	return names, nil
}

// renamed gives a workload's claim the name under which a copy of the workload finds it.
func renamed(claim, workload, to string) string {
	if replica := regexp.MustCompile(`^(.+-)` + regexp.QuoteMeta(workload) + `(-[0-9]+)$`).FindStringSubmatch(claim); replica != nil {
		return replica[1] + to + replica[2]
	}
	if rest, found := strings.CutPrefix(claim, workload); found && (rest == "" || rest[0] == '-') {
		return to + rest
	}
	if to == workload {
		return claim
	}
	return to + "-" + claim
}

type cloneOptions struct {
	key    string
	choice journal.Choice
	place  Place
	// recovered makes the claim that was lost, and adopt gives it the source's own disk.
	recovered, adopt bool
}

// planClone adds a new claim to the plan, or the rest of the work on one that was begun.
func (s *survey) planClone(ctx context.Context, plan *RestorePlan, source located, opts cloneOptions) error {
	pv, err := s.volumeLike(ctx, source)
	if err != nil {
		return err
	}
	c := &clone{source: source, claim: s.claims[opts.key], pv: pv, adopt: opts.adopt}
	if c.claim != nil && c.claim.Annotations[unboundOn] != "" {
		opts.place.Host, opts.place.Storage = split(c.claim.Annotations[unboundOn])
		if class := cmp.Or(c.claim.Spec.StorageClassName, new("")); *class != pv.Spec.StorageClassName {
			opts.place.Class = *class
		}
	}
	if c.adopt {
		c.to = source.store
		s.settle(pv, source, c.to)
	} else if c.to, err = s.place(ctx, source, pv, opts.place); err != nil {
		return err
	}
	if c.claim == nil {
		c.claim = s.newClaim(c, opts)
		if err := s.planNamespace(ctx, plan, c.claim.Namespace); err != nil {
			return err
		}
	}

	pv.Name = c.claim.Spec.VolumeName
	handle := s.handle(c.to, source.stored.Volume)
	switch c.existing = s.volumes[pv.Name]; {
	case c.existing != nil:
		handle, err = csi.HandleOf(c.existing)
	case c.adopt:
	case c.to == source.store:
		handle, err = handle.ForPV(pv.Name, s.ownerVMID(ctx)), s.reserve(c.to, source)
	default:
		handle.Disk, err = c.to.ops.DiskName(s.ownerVMID(ctx), pv.Name), s.reserve(c.to, source)
	}
	if err != nil {
		return err
	}
	pv.Spec.Capacity, pv.Spec.CSI.VolumeHandle = storageOf(source.Size), handle.String()
	c.disk, c.growsFrom = handle.Disk, growsFrom(pv, source.stored, source.Size)
	if secret := pv.Spec.CSI.NodeStageSecretRef; secret != nil && source.Cluster != s.clusterID {
		s.warn("%s is encrypted, and can be mounted only when Secret %s holds its passphrase", opts.key, secretKey(secret))
	}
	plan.clones = append(plan.clones, c)
	plan.Volumes = append(plan.Volumes, RestoreVolume{
		Namespace: c.claim.Namespace, Claim: c.claim.Name, From: source.Snapshot, Size: source.Size, GrowsFrom: c.growsFrom,
		Host: c.to.zone, Storage: c.to.storage, Copied: !c.adopt,
	})
	return nil
}

func (s *survey) newClaim(c *clone, opts cloneOptions) *corev1.PersistentVolumeClaim {
	claim, source := s.claimLike(c.source, opts.recovered), c.source
	claim.Namespace, claim.Name = split(opts.key)
	claim.Annotations = labels.Merge(claim.Annotations, labels.Set{
		restoredFrom: strings.TrimPrefix(source.key(), claim.Namespace+"/") + "@" + source.Name, restoredVolume: source.Handle,
		unbound: opts.choice.String(),
	})
	if !c.adopt {
		claim.Annotations[unboundOn] = key(c.to.zone, c.to.storage)
	}
	if kind := source.kindToRecord(); kind != "" {
		claim.Annotations[restoredKind] = kind
	}
	claim.Spec.VolumeName, claim.Spec.StorageClassName = "pvc-"+string(uuid.NewUUID()), &c.pv.Spec.StorageClassName
	claim.Spec.AccessModes, claim.Spec.VolumeMode = c.pv.Spec.AccessModes, c.pv.Spec.VolumeMode
	if name := source.volumeName(); c.adopt && checkObjectName(name) == nil && (s.volumes[name] == nil || s.volumes[name] == source.pv) {
		claim.Spec.VolumeName = name
	}
	return claim
}

// planNamespace adds one that is missing. A caller who may not ask learns when the claim is created.
func (s *survey) planNamespace(ctx context.Context, plan *RestorePlan, name string) error {
	if slices.Contains(plan.Namespaces, name) {
		return nil
	}
	switch found, err := s.client.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		plan.Namespaces = append(plan.Namespaces, name)
	case err == nil && found.DeletionTimestamp != nil:
		return fmt.Errorf("namespace %s is still being deleted; wait for it: %s", name, s.client.commands.Kubectl("wait", "--for=delete", "namespace", name))
	}
	return nil
}

// ownerVMID returns the VMID that the driver puts in the names of its disks. For
// a caller who may not read its config, the newest disk that it made tells.
func (s *survey) ownerVMID(ctx context.Context) int {
	if s.owner != 0 {
		return s.owner
	}
	if driver, err := csi.Find(ctx, s.client.kube); err == nil {
		s.owner = driver.Config.OwnerVMID
		return s.owner
	}
	s.owner = csi.DefaultOwnerVMID
	var newest time.Time
	for _, v := range s.disks {
		if v.ForPV(v.PV.Name, v.Owner()) == v.Handle && v.PV.CreationTimestamp.After(newest) {
			s.owner, newest = v.Owner(), v.PV.CreationTimestamp.Time
		}
	}
	return s.owner
}
