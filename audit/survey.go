package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/topology"
)

// survey is all that one call has read. The checks only look at it.
type survey struct {
	client   *Client
	commands cmdline.Builder
	scope    scope
	now      time.Time
	// region is this Proxmox cluster's. givenRegion is what the caller or the
	// driver's config calls it, which differs if they are wrong.
	region, givenRegion string

	claims      []corev1.PersistentVolumeClaim
	pvs         []corev1.PersistentVolume
	pods        []corev1.Pod
	kubeNodes   []corev1.Node
	csiNodes    []storagev1.CSINode
	classes     []storagev1.StorageClass
	attachments []storagev1.VolumeAttachment
	// earlier are the attachments as they were before Proxmox was read.
	earlier []storagev1.VolumeAttachment

	hosts    []proxmox.Host
	guests   []proxmox.Guest
	storages []proxmox.Storage
	rights   proxmox.Permissions
	vms      map[int]*reading[*proxmox.VM]
	// free says, of VMIDs that matter and are not listed, whether they are unused.
	free     map[int]*reading[bool]
	listings map[place]*reading[[]proxmox.Volume]
	space    map[string]*reading[[]proxmox.StorageStatus]

	driver     reading[*csi.Installation]
	snapshots  reading[[]snapshot.Snapshot]
	backups    reading[[]snapshot.Backup]
	operations reading[[]snapshot.Operation]

	// These join the above.
	volumes []*volume
	nodes   []*node
	byName  map[string]*node
	byVMID  map[int]*node
	// strays are disks named like the driver's that no PV here has.
	strays []holder
}

// scope says how much to read.
type scope struct {
	// namespace and selector narrow the claims, and the namespace the pods too.
	namespace, selector string
	snapshots, backups  bool
	// setup adds the driver's installation.
	setup bool
	// rereadAll reads all of Kubernetes again after Proxmox, not just attachments.
	rereadAll bool
}

// reading is something that may not have been readable.
type reading[T any] struct {
	value T
	err   error
}

func read[T any](group *sync.WaitGroup, into *reading[T], f func() (T, error)) {
	group.Go(func() { into.value, into.err = f() })
}

var errNoHostAccess = errors.New("snapshots are read on the hosts, and no way to reach them was given")

// survey reads Proxmox between two readings of the attachments. The driver makes
// an attachment before it plugs a disk in, and removes it after unplugging. So
// whichever is under way, one of the two readings accounts for the disk.
func (c *Client) survey(ctx context.Context, scope scope) (*survey, error) {
	s := &survey{client: c, commands: c.commands, scope: scope, now: time.Now(), snapshots: reading[[]snapshot.Snapshot]{err: errNoHostAccess}}
	ctx, cancel := context.WithCancel(ctx)
	var slow, setup sync.WaitGroup
	defer slow.Wait()
	defer cancel()
	if scope.snapshots && c.snapshots != nil {
		read(&slow, &s.snapshots, func() ([]snapshot.Snapshot, error) { return c.snapshots.List(ctx, scope.selection()) })
	}
	if s.backups.err = errNoRepository; scope.backups && c.backups != nil {
		read(&slow, &s.backups, func() ([]snapshot.Backup, error) { return c.backups.Backups(ctx) })
	}
	if scope.setup {
		read(&setup, &s.driver, func() (*csi.Installation, error) { return csi.Find(ctx, c.kube) })
	}
	read(&setup, &s.operations, func() ([]snapshot.Operation, error) {
		return snapshot.Unfinished(ctx, c.config, snapshot.WithCommands(c.commands))
	})
	var reads errgroup.Group
	reads.Go(func() error { return s.readKubernetes(ctx) })
	reads.Go(func() error { return s.readCluster(ctx) })
	err := reads.Wait()
	if setup.Wait(); err != nil {
		return nil, err
	}
	var config *csi.Config
	if s.driver.value != nil {
		config = &s.driver.value.Config
	}
	if s.givenRegion, err = topology.Region(c.region, config, topology.Volumes(s.pvs)); err != nil {
		return nil, err
	}
	s.readHosts(ctx)

	s.earlier = s.attachments
	if scope.rereadAll {
		err = s.readKubernetes(ctx)
	} else {
		err = s.readAttachments(ctx)
	}
	if err != nil {
		return nil, err
	}
	slow.Wait()
	site := s.site()
	s.region = site.RegionInUse(s.kubeNodes, topology.Volumes(s.pvs))
	if err := s.regionMismatch(); err != nil && c.snapshots != nil {
		s.snapshots = reading[[]snapshot.Snapshot]{err: err}
	}
	site.Region = s.region
	s.joinNodes(site)
	s.joinVolumes()
	return s, ctx.Err()
}

func (sc scope) selection() snapshot.Selection {
	selection := snapshot.Selection{Selector: sc.selector, All: sc.selector == "", AllNamespaces: sc.namespace == ""}
	if sc.namespace != "" {
		selection.Namespaces = []string{sc.namespace}
	}
	return selection
}

// list returns a step that reads one kind of object.
func list[L any](ctx context.Context, kind string, f func(context.Context, metav1.ListOptions) (L, error), opts metav1.ListOptions, keep func(L)) func() error {
	return func() error {
		found, err := f(ctx, opts)
		if err != nil {
			return fmt.Errorf("listing %s: %w", kind, err)
		}
		keep(found)
		return nil
	}
}

func (s *survey) readKubernetes(ctx context.Context) error {
	core, storage, every := s.client.kube.CoreV1(), s.client.kube.StorageV1(), metav1.ListOptions{}
	var reads errgroup.Group
	for _, step := range []func() error{
		list(ctx, "claims", core.PersistentVolumeClaims(s.scope.namespace).List, metav1.ListOptions{LabelSelector: s.scope.selector},
			func(l *corev1.PersistentVolumeClaimList) { s.claims = l.Items }),
		list(ctx, "pods", core.Pods(s.scope.namespace).List, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"},
			func(l *corev1.PodList) { s.pods = l.Items }),
		list(ctx, "PersistentVolumes", core.PersistentVolumes().List, every, func(l *corev1.PersistentVolumeList) { s.pvs = l.Items }),
		list(ctx, "Nodes", core.Nodes().List, every, func(l *corev1.NodeList) { s.kubeNodes = l.Items }),
		list(ctx, "CSINodes", storage.CSINodes().List, every, func(l *storagev1.CSINodeList) { s.csiNodes = l.Items }),
		list(ctx, "StorageClasses", storage.StorageClasses().List, every, func(l *storagev1.StorageClassList) {
			s.classes = slices.DeleteFunc(l.Items, func(c storagev1.StorageClass) bool { return c.Provisioner != csi.DriverName })
		}),
		func() error { return s.readAttachments(ctx) },
	} {
		reads.Go(step)
	}
	return reads.Wait()
}

func (s *survey) readAttachments(ctx context.Context) error {
	return list(ctx, "VolumeAttachments", s.client.kube.StorageV1().VolumeAttachments().List, metav1.ListOptions{}, func(l *storagev1.VolumeAttachmentList) {
		s.attachments = slices.DeleteFunc(l.Items, func(a storagev1.VolumeAttachment) bool {
			return a.Spec.Attacher != csi.DriverName || a.Spec.Source.PersistentVolumeName == nil
		})
	})()
}

// regionMismatch is nil unless the given region was overruled.
func (s *survey) regionMismatch() error {
	if s.givenRegion == "" || s.givenRegion == s.region {
		return nil
	}
	return fmt.Errorf("the region is given as %q, but the Nodes in this Proxmox cluster are in %q", s.givenRegion, s.region)
}
