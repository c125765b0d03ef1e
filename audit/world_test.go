package audit_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

// world is a Kubernetes API that only lists fixed objects, on a simulated Proxmox.
// It is for what the sandbox cannot hold: thousands of volumes, other kinds of
// storage, and states that controllers would mend at once.
type world struct {
	sim    *proxmoxtest.Simulator
	server *httptest.Server
	// token is empty for root.
	token string

	nodes       []*corev1.Node
	csiNodes    []*storagev1.CSINode
	claims      []*corev1.PersistentVolumeClaim
	pvs         []*corev1.PersistentVolume
	pods        []*corev1.Pod
	attachments []*storagev1.VolumeAttachment
	// driver has the pods of the driver.
	driver   []*corev1.Pod
	classes  []*storagev1.StorageClass
	cronJobs []*unstructured.Unstructured
	// ca is what the API server publishes.
	ca []byte

	latency  time.Duration
	requests atomic.Int64
	// encoded fixes each list when it is first asked for.
	encoded sync.Map
}

func newWorld(hosts, nodes int) *world {
	config := proxmoxtest.Config{Storages: []proxmoxtest.Storage{
		{Name: "lvm", Size: 1 << 50}, {Name: "ceph", Type: "rbd"}, {Name: "tank", Type: "zfspool"},
	}}
	for i := range hosts {
		config.Hosts = append(config.Hosts, proxmoxtest.Host{Name: fmt.Sprint("pve", i+1)})
	}
	w := &world{sim: must(proxmoxtest.New(config))}
	must(w.sim.Listen("", "127.0.0.1:0"))
	w.addDriverPod("controller", "node-0")
	w.server = httptest.NewServer(w)
	for i := range nodes {
		w.addNode(i, config.Hosts[i%hosts].Name)
	}
	return w
}

func (w *world) close() {
	w.server.Close()
	w.sim.Close()
}

func (w *world) client(opts ...audit.Option) *audit.Client {
	return must(audit.New(&rest.Config{Host: w.server.URL}, w.sim.Client(w.token), opts...))
}

func check(err error) { must(0, err) }

func (w *world) addNode(i int, host string) {
	name, uuid := fmt.Sprint("node-", i), fmt.Sprintf("00000000-0000-0000-0000-%012d", i)
	check(w.sim.AddGuest(proxmoxtest.Guest{Host: host, VMID: 100 + i, Running: true, Config: map[string]string{"name": name, "smbios1": "uuid=" + uuid}}))
	w.nodes = append(w.nodes, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{csi.LabelRegion: "lab", csi.LabelZone: host}},
		Spec:       corev1.NodeSpec{ProviderID: csi.ProviderID("lab", 100+i)},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{SystemUUID: uuid},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	})
	w.addDriverPod("node", name)
	w.csiNodes = append(w.csiNodes, &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: csi.DriverName, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(24))}}}},
	})
}

func (w *world) addDriverPod(part, node string) {
	w.driver = append(w.driver, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: csi.DefaultNamespace, Name: part + "-" + node},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: csi.ChartName + "-" + part}}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	})
}

// addVolume makes a bound claim in the namespace shop, without its disk.
func (w *world) addVolume(name string, handle csi.Handle) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			ClaimRef:               &corev1.ObjectReference{Namespace: "shop", Name: name, UID: types.UID(name)},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csi.DriverName, VolumeHandle: handle.String()}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
	if handle.Zone != "" {
		inZone := corev1.NodeSelectorRequirement{Key: csi.LabelZone, Operator: corev1.NodeSelectorOpIn, Values: []string{handle.Zone}}
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
		}}
	}
	w.pvs = append(w.pvs, pv)
	w.claims = append(w.claims, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(time.Now().Add(-24 * time.Hour))},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: pv.Name},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	})
	return pv
}

// addGhost makes a volume on a node's host, and puts its disk in the node's VM.
func (w *world) addGhost(name string, node, slot int) csi.Handle {
	handle := csi.Handle{Region: "lab", Zone: w.nodes[node].Labels[csi.LabelZone], Storage: "lvm", Disk: "vm-9999-pvc-" + name}
	w.addVolume(name, handle)
	check(w.sim.AddVolume(handle.Zone, handle.VolumeID(), gib))
	w.plug(node, slot, handle)
	return handle
}

func (w *world) plug(node, slot int, handle csi.Handle) {
	check(w.sim.Configure(100+node, map[string]string{csi.Slot(slot).String(): handle.VolumeID()}))
}

// use gives a volume a pod and an attachment on a node.
func (w *world) use(name string, node int) {
	w.pods = append(w.pods, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
		Spec: corev1.PodSpec{
			NodeName: w.nodes[node].Name, Containers: []corev1.Container{{Name: "app", Image: "app:1"}},
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}},
		},
	})
	w.attachments = append(w.attachments, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "csi-" + name},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: csi.DriverName, NodeName: w.nodes[node].Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pvc-" + name)},
		},
		Status: storagev1.VolumeAttachmentStatus{Attached: true},
	})
}

func (w *world) ServeHTTP(response http.ResponseWriter, r *http.Request) {
	w.requests.Add(1)
	time.Sleep(w.latency)
	kind := path.Base(r.URL.Path)
	if kind == "extension-apiserver-authentication" {
		w.encoded.Store(kind, must(json.Marshal(corev1.ConfigMap{Data: map[string]string{"client-ca-file": string(w.ca)}})))
	}
	items, served := map[string]any{
		"nodes": w.nodes, "csinodes": w.csiNodes, "persistentvolumeclaims": w.claims, "persistentvolumes": w.pvs,
		"pods": slices.Concat(w.pods, w.driver), "cronjobs": w.cronJobs, "volumeattachments": w.attachments, "storageclasses": w.classes, "deployments": nil,
		"extension-apiserver-authentication": nil,
	}[kind]
	if !served || strings.Contains(r.URL.Path, "kubepve.dev") {
		http.NotFound(response, r)
		return
	}
	body, cached := w.encoded.Load(kind)
	if !cached {
		body = must(json.Marshal(map[string]any{"items": items}))
		w.encoded.Store(kind, body)
	}
	response.Header().Set("Content-Type", "application/json")
	_, _ = response.Write(body.([]byte))
}
