package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// survey is what one call has read of Kubernetes and Proxmox, in a fixed number
// of requests. It is used by one goroutine.
type survey struct {
	client    *Client
	selection Selection

	clusterID string
	born      time.Time
	region    string
	claims    map[string]*corev1.PersistentVolumeClaim // by key
	volumes   map[string]*corev1.PersistentVolume      // by name
	disks     []topology.Volume                        // those of volumes that are the driver's
	journals  map[string]*journal.Journal              // by key
	// badJournals says, by key, why a journal cannot be read. Its claim is left alone.
	badJournals map[string]error
	storages    []proxmox.Storage
	hosts       []proxmox.Host

	// These are read only where they are needed.
	backups []located
	classes *storagev1.StorageClassList
	nodes   *corev1.NodeList
	owner   int
	// unreadBackups says why some backups are missing, and considered is all that
	// a restore could have come from.
	unreadBackups error
	considered    []located
	// newHosts has, by namespace and host, the host that takes a lost one's place.
	newHosts map[string]string
	// otherClusters are the IDs of other clusters that have snapshots of the chosen names.
	otherClusters []string

	stores   map[storeKey]*store
	warnings []string
}

// volume is a claim, followed to its disk.
type volume struct {
	client *Client
	key    string
	// claim and pv are nil if they were deleted under an unfinished operation.
	claim  *corev1.PersistentVolumeClaim
	pv     *corev1.PersistentVolume
	handle csi.Handle
	store  *store
}

var errOtherRegion = errors.New("another region")

func (c *Client) survey(ctx context.Context, selection Selection) (*survey, error) {
	if err := selection.Check(); err != nil {
		return nil, err
	}
	s := &survey{
		client: c, selection: selection,
		claims:   map[string]*corev1.PersistentVolumeClaim{},
		volumes:  map[string]*corev1.PersistentVolume{},
		journals: map[string]*journal.Journal{},
		stores:   map[storeKey]*store{},
		newHosts: map[string]string{},
	}
	var reads errgroup.Group
	reads.Go(func() (err error) { s.clusterID, s.born, err = c.identity(ctx); return err })
	reads.Go(func() (err error) { s.storages, err = c.proxmox.Storages(ctx); return err })
	reads.Go(func() (err error) { s.hosts, err = c.proxmox.Hosts(ctx); return err })
	reads.Go(func() error { return s.readClaims(ctx, selection.scope()) })
	reads.Go(func() error { return s.readJournals(ctx, selection.scope()) })
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *survey) readClaims(ctx context.Context, namespace string) error {
	core := s.client.kube.CoreV1()
	claims, err := core.PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing claims: %w", err)
	}
	for i, claim := range claims.Items {
		s.claims[key(claim.Namespace, claim.Name)] = &claims.Items[i]
	}
	volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	for i, pv := range volumes.Items {
		s.volumes[pv.Name] = &volumes.Items[i]
	}
	s.disks = topology.Volumes(volumes.Items)
	s.region, err = topology.Region(s.client.region, nil, s.disks)
	return err
}

func (s *survey) readJournals(ctx context.Context, namespace string) error {
	journals, unreadable, err := s.client.journals.List(ctx, namespace)
	s.badJournals = unreadable
	for _, j := range journals {
		s.journals[j.Claim()] = j
	}
	return err
}

func (s *survey) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(s.warnings, warning) {
		s.warnings = append(s.warnings, warning)
	}
}

func (s *survey) volumeOf(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if claim == nil || !topology.Bound(claim, s.volumes[claim.Spec.VolumeName]) {
		return nil
	}
	return s.volumes[claim.Spec.VolumeName]
}

func (s *survey) otherDriver(claim string) bool {
	pv := s.volumeOf(s.claims[claim])
	return pv != nil && (pv.Spec.CSI == nil || pv.Spec.CSI.Driver != csi.DriverName)
}

// locate follows a claim to its disk.
func (s *survey) locate(claim string) (*volume, error) {
	if s.claims[claim] == nil {
		return nil, fmt.Errorf("claim %s: %w", claim, ErrNotFound)
	}
	pv := s.volumeOf(s.claims[claim])
	if pv == nil {
		return nil, fmt.Errorf("claim %s is not bound to a volume", claim)
	}
	return s.locateVolume(claim, pv, "")
}

// locateVolume picks a host for a shared storage, unless one is given.
func (s *survey) locateVolume(claim string, pv *corev1.PersistentVolume, sharedHost string) (*volume, error) {
	if err := s.badJournals[claim]; err != nil {
		return nil, err
	}
	handle, err := csi.HandleOf(pv)
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", claim, err)
	}
	return s.locateHandle(claim, pv, handle, sharedHost)
}

func (s *survey) locateHandle(claim string, pv *corev1.PersistentVolume, handle csi.Handle, sharedHost string) (*volume, error) {
	if handle.Region != s.region {
		return nil, fmt.Errorf("claim %s is in %w, %q, and this Proxmox cluster is %q; connect to that region instead",
			claim, errOtherRegion, handle.Region, s.region)
	}
	p, err := s.store(handle.Zone, handle.Storage, sharedHost)
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", claim, err)
	}
	p.disks = append(p.disks, handle.Disk)
	v := &volume{client: s.client, key: claim, pv: pv, handle: handle, store: p}
	if pv != nil && s.volumeOf(s.claims[claim]) == pv {
		v.claim = s.claims[claim]
	}
	return v, nil
}

// locateAll returns the volumes that it finds, and why it found no others. A
// sweep passes over those that can never have snapshots from here.
func (s *survey) locateAll(claims []string) (volumes []*volume, problems []error) {
	for _, claim := range claims {
		v, err := s.locate(claim)
		switch {
		case err == nil:
			volumes = append(volumes, v)
		case !s.selection.named() && (errors.Is(err, errOtherRegion) || errors.Is(err, storage.ErrUnsupported)):
			s.warn("left out: %v", err)
		default:
			problems = append(problems, err)
		}
	}
	return volumes, problems
}

func (v *volume) gone() bool { return v.pv == nil }

// state returns what the host said of the volume.
func (v *volume) state() (storage.Volume, error) {
	if v.store.err != nil {
		return storage.Volume{}, fmt.Errorf("claim %s: %w", v.key, v.store.err)
	}
	if id := v.store.report.Interrupted[v.handle.Disk]; id != "" {
		return storage.Volume{}, fmt.Errorf("claim %s: %w; repair it with: %s", v.key, storage.ErrInterrupted, v.client.command("restore", []string{v.key}, "--abort"))
	}
	state, ok := v.store.report.Volumes[v.handle.Disk]
	if !ok {
		return state, fmt.Errorf("claim %s: its disk %s on %s: %w", v.key, v.handle.Disk, v.store, ErrNotFound)
	}
	return state, nil
}

// checkCloses refuses a volume that would stay open after its pods had stopped.
func (v *volume) checkCloses(instead string) error {
	if !v.store.krbd {
		return nil
	}
	return fmt.Errorf("claim %s: %w: storage %s has krbd set, so Proxmox leaves the image mapped when it is detached, and it is never seen to be closed; %s",
		v.key, storage.ErrUnsupported, v.store.storage, instead)
}

// snapshots returns the volume's snapshots, oldest first.
func (v *volume) snapshots() []storage.Snapshot { return v.store.snapshots[v.handle.Disk] }

func (v *volume) find(name string) (storage.Snapshot, bool) {
	for _, snapshot := range v.snapshots() {
		if snapshot.Name == name {
			return snapshot, true
		}
	}
	return storage.Snapshot{}, false
}
