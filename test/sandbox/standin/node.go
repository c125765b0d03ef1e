package standin

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"maps"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	// containerRuntime tells the stand-in's Nodes from those that a test made.
	containerRuntime   = "containerd://stand-in"
	taintUninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
)

func (s *StandIns) syncNodes(v *view) {
	for _, m := range v.machines {
		delete(s.downSince, m.Name)
		// A kubelet registers when it starts. It does not bring back a Node
		// that is deleted under it.
		registered := s.once("register "+m.Name+" "+m.BootID+" "+m.KubeletVersion, func(ctx context.Context) error {
			return s.register(ctx, m)
		})
		node := s.caches.nodes.get("", m.Name)
		if !registered || node == nil {
			continue
		}
		s.every(10*time.Second, "lease "+m.Name, func(ctx context.Context) error { return s.renewLease(ctx, node) })
		s.reportNode(node, s.nodeStatus(v, m, node.Status))
		s.syncCSINode(v, node)
		if m.Talos != nil {
			s.syncTalosNode(m, node)
			s.syncStaticPods(m, node)
		}
	}
	for _, node := range s.caches.nodes.list() {
		if _, up := v.machines[node.Name]; !up && s.lost(node) {
			status := *node.Status.DeepCopy()
			setReady(&status, corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status.")
			s.reportNode(node, status)
		}
	}
}

// lost reports whether Kubernetes has noticed that node's machine is down.
func (s *StandIns) lost(node *corev1.Node) bool {
	if node == nil || node.Status.NodeInfo.ContainerRuntimeVersion != containerRuntime {
		return false
	}
	since := s.downSince[node.Name]
	defer func() { s.downSince[node.Name] = since }()
	return s.elapsed(&since, s.Delays.NodeLost)
}

// asKubelet returns a client that the real NodeRestriction plugin restricts.
func (s *StandIns) asKubelet(node string) (kubernetes.Interface, error) {
	return newClient(s.Config, rest.ImpersonationConfig{UserName: "system:node:" + node, Groups: []string{"system:nodes"}})
}

func (s *StandIns) register(ctx context.Context, m Machine) error {
	client, err := s.asKubelet(m.Name)
	if err != nil {
		return err
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        m.Name,
			Labels:      map[string]string{corev1.LabelHostname: m.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec:   corev1.NodeSpec{ProviderID: m.ProviderID, Taints: slices.Clone(m.Taints)},
		Status: describe(m, corev1.NodeStatus{}),
	}
	maps.Copy(node.Labels, m.Labels)
	if m.ExternalCloudProvider {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: taintUninitialized, Value: "true", Effect: corev1.TaintEffectNoSchedule})
	}
	if _, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	if !m.RequestsServingCertificate {
		return nil
	}
	return requestServingCertificate(ctx, client, m.Name)
}

func requestServingCertificate(ctx context.Context, client kubernetes.Interface, node string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:  pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}},
		DNSNames: []string{node},
	}, key)
	if err != nil {
		return err
	}
	_, err = client.CertificatesV1().CertificateSigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
			SignerName: certificatesv1.KubeletServingSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
		},
	}, metav1.CreateOptions{})
	return err
}

func (s *StandIns) renewLease(ctx context.Context, node *corev1.Node) error {
	leases := s.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	spec := coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	lease, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: ownedBy(node, node.Name), Spec: spec}, metav1.CreateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	lease.Spec = spec
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// ownedBy names an object that goes when node does.
func ownedBy(node *corev1.Node, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
	}
}

// describe fills in what a kubelet knows about its machine.
func describe(m Machine, status corev1.NodeStatus) corev1.NodeStatus {
	status.NodeInfo = corev1.NodeSystemInfo{
		SystemUUID: m.UUID, BootID: m.BootID, OSImage: m.OSImage, KubeletVersion: m.KubeletVersion,
		ContainerRuntimeVersion: containerRuntime, OperatingSystem: "linux", Architecture: "amd64",
	}
	status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(m.CPUs), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(m.Memory, resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(110, resource.DecimalSI),
	}
	status.Allocatable = status.Capacity
	status.Addresses = nil
	for _, address := range m.Addresses {
		status.Addresses = append(status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address.String()})
	}
	status.Addresses = append(status.Addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: m.Name})
	return status
}

func (s *StandIns) nodeStatus(v *view, m Machine, current corev1.NodeStatus) corev1.NodeStatus {
	status := describe(m, *current.DeepCopy())
	status.VolumesInUse = slices.Compact(slices.Sorted(slices.Values(v.wanted[m.Name])))
	// The CNI's configuration stays on disk while its agent restarts.
	if v.hasNetwork(m) {
		s.networked[m.BootID] = true
	}
	if s.networked[m.BootID] {
		setReady(&status, corev1.ConditionTrue, "KubeletReady", "kubelet is posting ready status")
	} else {
		setReady(&status, corev1.ConditionFalse, "KubeletNotReady", networkNotReady)
	}
	return status
}

const networkNotReady = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady message:cni plugin not initialized"

func (v *view) hasNetwork(m Machine) bool {
	return m.Talos == nil || v.on(m.Name, ciliumAgent) != nil || v.on(m.Name, flannel) != nil || v.on(m.Name, calico) != nil
}

func setReady(status *corev1.NodeStatus, value corev1.ConditionStatus, reason, message string) {
	now := metav1.Now()
	ready := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: value, Reason: reason, Message: message, LastHeartbeatTime: now, LastTransitionTime: now,
	}
	switch i := slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); {
	case i < 0:
		status.Conditions = append(status.Conditions, ready)
	case status.Conditions[i].Status != value:
		status.Conditions[i] = ready
	}
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func (s *StandIns) reportNode(node *corev1.Node, status corev1.NodeStatus) {
	if equality.Semantic.DeepEqual(node.Status, status) {
		return
	}
	node = node.DeepCopy()
	node.Status = status
	s.do("status of node "+node.Name, func(ctx context.Context) error {
		_, err := s.client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func (s *StandIns) updateNode(ctx context.Context, node *corev1.Node) error {
	_, err := s.client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func removeTaint(node *corev1.Node, key string) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}
