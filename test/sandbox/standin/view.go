package standin

import (
	"context"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// store is a typed view of an informer's cache. Its objects are read-only.
type store[T runtime.Object] struct{ informer cache.SharedInformer }

// get returns nil if there is no such object.
func (s store[T]) get(namespace, name string) T {
	item, _, _ := s.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	object, _ := item.(T)
	return object
}

func (s store[T]) list() []T {
	items := s.informer.GetStore().List()
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}

type caches struct {
	synced []cache.InformerSynced

	nodes       store[*corev1.Node]
	pods        store[*corev1.Pod]
	secrets     store[*corev1.Secret]
	configMaps  store[*corev1.ConfigMap]
	claims      store[*corev1.PersistentVolumeClaim]
	volumes     store[*corev1.PersistentVolume]
	classes     store[*storagev1.StorageClass]
	attachments store[*storagev1.VolumeAttachment]
	csiNodes    store[*storagev1.CSINode]
	requests    store[*certificatesv1.CertificateSigningRequest]
}

func (s *StandIns) startCaches(ctx context.Context) error {
	c, core, storage := &s.caches, s.client.CoreV1().RESTClient(), s.client.StorageV1().RESTClient()
	c.nodes = watch(s, core, "nodes", &corev1.Node{})
	c.pods = watch(s, core, "pods", &corev1.Pod{})
	c.secrets = watch(s, core, "secrets", &corev1.Secret{})
	c.configMaps = watch(s, core, "configmaps", &corev1.ConfigMap{})
	c.claims = watch(s, core, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{})
	c.volumes = watch(s, core, "persistentvolumes", &corev1.PersistentVolume{})
	c.classes = watch(s, storage, "storageclasses", &storagev1.StorageClass{})
	c.attachments = watch(s, storage, "volumeattachments", &storagev1.VolumeAttachment{})
	c.csiNodes = watch(s, storage, "csinodes", &storagev1.CSINode{})
	c.requests = watch(s, s.client.CertificatesV1().RESTClient(), "certificatesigningrequests", &certificatesv1.CertificateSigningRequest{})
	if !cache.WaitForCacheSync(ctx.Done(), c.synced...) {
		return fmt.Errorf("reading the cluster's objects: %w", context.Cause(ctx))
	}
	return nil
}

func watch[T runtime.Object](s *StandIns, client rest.Interface, resource string, example T) store[T] {
	source := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	informer := cache.NewSharedInformer(source, example, 0)
	// This fails only on an informer that has stopped.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { s.Wake() },
		UpdateFunc: func(_, _ any) { s.Wake() },
		DeleteFunc: func(any) { s.Wake() },
	})
	s.caches.synced = append(s.caches.synced, informer.HasSynced)
	silent := klog.NewContext(s.ctx, klog.Logger{})
	s.wg.Go(func() { informer.RunWithContext(silent) })
	return store[T]{informer}
}

// view is what one pass of the loop knows. Actions must not hold on to it.
type view struct {
	// machines are those that are up, by name.
	machines map[string]Machine
	// pods are oldest first.
	pods []*corev1.Pod
	// programs are the known programs that run, oldest first.
	programs map[programName][]*program
	// wanted and mounted map a node to its pods' volumes, by unique name.
	wanted, mounted map[string][]corev1.UniqueVolumeName
}

func (s *StandIns) look() *view {
	v := &view{
		machines: map[string]Machine{},
		pods:     s.caches.pods.list(),
		programs: map[programName][]*program{},
		wanted:   map[string][]corev1.UniqueVolumeName{},
		mounted:  map[string][]corev1.UniqueVolumeName{},
	}
	for _, m := range s.Machines() {
		if m.Up {
			v.machines[m.Name] = m
		}
	}
	slices.SortFunc(v.pods, func(a, b *corev1.Pod) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	for _, pod := range v.pods {
		r := s.runtimes[pod.UID]
		if r != nil && r.program != nil && r.bootID == v.machines[pod.Spec.NodeName].BootID && pod.DeletionTimestamp == nil {
			v.programs[r.program.name] = append(v.programs[r.program.name], r.program)
		}
	}
	return v
}

// leader returns the copy of a program that holds its lease, or nil.
func (v *view) leader(name programName) *program {
	if len(v.programs[name]) == 0 {
		return nil
	}
	return v.programs[name][0]
}

// on returns the copy of a program that runs on node, or nil.
func (v *view) on(node string, name programName) *program {
	for _, p := range v.programs[name] {
		if p.node == node {
			return p
		}
	}
	return nil
}

// warn records an event, as "kubectl describe" shows it.
func (s *StandIns) warn(ctx context.Context, kind string, object metav1.Object, reason, message string) {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: object.GetName() + "."},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: message, Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}
	// Events are best effort everywhere in Kubernetes.
	_, _ = s.client.CoreV1().Events(object.GetNamespace()).Create(ctx, event, metav1.CreateOptions{})
}
