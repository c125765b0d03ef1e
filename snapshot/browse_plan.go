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
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// The defaults of [BrowseOptions].
const (
	DefaultBrowseImage = "busybox:1.37"
	DefaultBrowseTime  = time.Hour
)

const shortestBrowse = 5 * time.Second

// BrowseOptions says which snapshot to mount, and how.
type BrowseOptions struct {
	// The claim may have been deleted. The copy is made in its namespace.
	Namespace, Claim, Snapshot string
	// For is how long the copy stays once it is mounted.
	For time.Duration
	// Image must have sleep and, for the suggested commands, sh and tar.
	Image string
	// AsRoot shows the files with their own groups and modes, and needs the baseline Pod
	// Security level. Otherwise the pod passes the restricted level, and the kubelet first
	// gives the copy's files to the pod's group.
	AsRoot bool
	// Timeout is how long to wait for the pod, and again for the copy to be removed.
	Timeout time.Duration
}

// BrowsePlan is what [Client.Browse] will do.
type BrowsePlan struct {
	From Snapshot `json:"from"`
	// Name is that of the temporary claim and of its Job.
	Name     string        `json:"name"`
	Image    string        `json:"image"`
	AsRoot   bool          `json:"asRoot,omitempty"`
	For      time.Duration `json:"forNanoseconds"`
	Warnings []string      `json:"warnings,omitempty"`

	sealed  sealed
	source  located
	pv      *corev1.PersistentVolume
	disk    string
	timeout time.Duration
}

// PlanBrowse checks that a snapshot can be mounted, and changes nothing.
func (c *Client) PlanBrowse(ctx context.Context, opts BrowseOptions) (*BrowsePlan, error) {
	plan := &BrowsePlan{
		Image: cmp.Or(opts.Image, DefaultBrowseImage), AsRoot: opts.AsRoot,
		For: cmp.Or(opts.For, DefaultBrowseTime), timeout: cmp.Or(opts.Timeout, DefaultTimeout),
	}
	switch {
	case opts.Snapshot == "":
		return nil, errors.New("browsing needs the snapshot's name")
	case plan.For < shortestBrowse:
		return nil, fmt.Errorf("a copy must stay for at least %s; got %s", shortestBrowse, plan.For)
	case strings.ContainsAny(plan.Image, " \t\n"):
		return nil, fmt.Errorf("%q is not the name of an image", plan.Image)
	}
	s, err := c.survey(ctx, Claim(opts.Namespace, opts.Claim))
	if err != nil {
		return nil, err
	}
	if s.region == "" {
		return nil, fmt.Errorf("no volume is left to tell the driver's region from; %w", ErrNoRegion)
	}
	if plan.source, err = s.newestNamed(ctx, opts.Snapshot); err != nil {
		return nil, err
	}
	source := plan.source
	if plan.pv, err = s.volumeLike(ctx, source); err != nil {
		return nil, err
	}
	if mode := plan.pv.Spec.VolumeMode; mode != nil && *mode == corev1.PersistentVolumeBlock {
		return nil, fmt.Errorf("claim %s is a block device, which has no files to show; to get its image: %s > %s.img",
			source.key(), c.command("snapshot export", []string{source.key()}, "--snapshot", source.Name), source.Claim)
	}
	if err := source.store.report.Space.Check(DefaultMinFree); err != nil {
		s.warn("storage %s: %v", source.store, err)
	}

	pv := plan.pv
	pv.Name, pv.Labels = "pvc-"+string(uuid.NewUUID()), map[string]string{LabelBrowse: "true"}
	handle := s.handle(source.store, source.stored.Volume).ForPV(pv.Name, s.ownerVMID(ctx))
	pv.Spec.CSI.VolumeHandle, pv.Spec.Capacity = handle.String(), storageOf(source.Size)
	s.settle(pv, source, source.store)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	// The kubelet changes the files' group only on a volume that has this mode, and names its filesystem.
	pv.Spec.AccessModes, pv.Spec.CSI.FSType = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, cmp.Or(pv.Spec.CSI.FSType, defaultFSType)
	// The journal of a filesystem that was in use must be replayed.
	pv.Spec.CSI.ReadOnly = false

	// A Job's name is also a label's value, and the start of its pod's name.
	stem := strings.TrimRight(strings.ReplaceAll(opts.Claim[:min(len(opts.Claim), 40)], ".", "-"), "-")
	plan.From, plan.Name, plan.disk, plan.Warnings = source.Snapshot, "browse-"+stem+"-"+rand.String(5), handle.Disk, s.warnings
	plan.sealed = seal(plan)
	return plan, nil
}

// newestNamed finds a snapshot of the one chosen claim, on any volume that it has had.
func (s *survey) newestNamed(ctx context.Context, name string) (located, error) {
	found, err := s.list(ctx)
	if err != nil {
		return located{}, s.explainNotFound(err)
	}
	names, claim := namesOf(found, func(one located) string { return one.Name }), key(s.selection.scope(), s.selection.Claims[0])
	if found = slices.DeleteFunc(found, func(one located) bool { return one.Name != name }); len(found) == 0 {
		return located{}, fmt.Errorf("%w\nTo see its snapshots: %s",
			s.explainNotFound(notFound(fmt.Sprintf("snapshot %q of %s", name, claim), name, names)), s.client.command("snapshot list", []string{claim}))
	}
	if len(found) > 1 {
		s.warn("%d volumes of %s have a snapshot named %s; this is the newest", len(found), claim, name)
	}
	return found[len(found)-1], nil
}
