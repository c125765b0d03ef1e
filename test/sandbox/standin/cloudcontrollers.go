package standin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	taintShutdown      = "node.cloudprovider.kubernetes.io/shutdown"
	labelPlatform      = "node.cloudprovider.kubernetes.io/platform"
	labelProxmoxRegion = "topology.proxmox.sinextra.dev/region"
)

func (p *program) runs(controller string) bool {
	return p != nil && slices.Contains(p.controllers, controller)
}

func (s *StandIns) syncCloudControllers(v *view) {
	talos, proxmox := v.leader(talosCCM), v.leader(proxmoxCCM)
	for _, node := range s.caches.nodes.list() {
		uninitialized := hasTaint(node, taintUninitialized)
		// The Talos controller also labels Nodes that were initialised before it came.
		if m := v.machines[node.Name]; talos.runs("cloud-node") && m.Talos != nil && (uninitialized || node.Labels[labelPlatform] == "") {
			s.do("Talos cloud controller: "+node.Name, func(ctx context.Context) error { return s.initializeFromTalos(ctx, node, m) })
		}
		if proxmox.runs("cloud-node") && uninitialized {
			s.do("Proxmox cloud controller: "+node.Name, func(ctx context.Context) error {
				return s.initializeFromProxmox(ctx, node, proxmox.cloud)
			})
		}
		if proxmox.runs("cloud-node-lifecycle") && (!nodeReady(node) || hasTaint(node, taintShutdown)) {
			s.every(time.Second, "lifecycle of node "+node.Name, func(ctx context.Context) error {
				return s.followInstance(ctx, node, proxmox.cloud)
			})
		}
	}
	if talos.runs("node-csr-approval") {
		s.approveServingCertificates()
	}
}

func (s *StandIns) initializeFromTalos(ctx context.Context, node *corev1.Node, m Machine) error {
	platform := m.Talos.Platform
	if platform.ProviderID == "" && len(m.Addresses) > 0 {
		platform.ProviderID = fmt.Sprintf("talos://%s/%s", platform.Name, m.Addresses[0])
	}
	labels := map[string]string{labelPlatform: platform.Name, "node.cloudprovider.kubernetes.io/clustername": m.Talos.Cluster}
	if !hasTaint(node, taintUninitialized) {
		platform = Platform{}
	}
	return s.initialize(ctx, node, platform, labels)
}

func (s *StandIns) initializeFromProxmox(ctx context.Context, node *corev1.Node, cloud *cloudConfig) error {
	region, found, err := cloud.instance(ctx, node)
	if err != nil {
		return err
	}
	return s.initialize(ctx, node, Platform{
		ProviderID:   fmt.Sprintf("proxmox://%s/%d", region, found.VMID),
		Region:       region,
		Zone:         found.Node,
		InstanceType: fmt.Sprintf("%.0fVCPU-%dGB", found.MaxCPU, found.MaxMem>>30),
	}, map[string]string{labelProxmoxRegion: region, "topology.proxmox.sinextra.dev/zone": found.Node})
}

func (s *StandIns) initialize(ctx context.Context, node *corev1.Node, p Platform, labels map[string]string) error {
	labels[corev1.LabelTopologyRegion], labels[corev1.LabelTopologyZone] = p.Region, p.Zone
	labels[corev1.LabelInstanceTypeStable] = p.InstanceType
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	node = node.DeepCopy()
	maps.Copy(node.Labels, labels)
	if node.Spec.ProviderID == "" {
		node.Spec.ProviderID = p.ProviderID
	}
	removeTaint(node, taintUninitialized)
	return s.updateNode(ctx, node)
}

// followInstance deletes a Node that is not Ready if its VM is gone or is not
// its own, and taints it while the VM is stopped.
func (s *StandIns) followInstance(ctx context.Context, node *corev1.Node, cloud *cloudConfig) error {
	node = node.DeepCopy()
	if nodeReady(node) {
		removeTaint(node, taintShutdown)
		return s.updateNode(ctx, node)
	}
	if !strings.HasPrefix(node.Spec.ProviderID, "proxmox") {
		return nil
	}
	switch _, found, err := cloud.instance(ctx, node); {
	case errors.Is(err, errNoVM):
		s.Log.Info("deleting a Node whose VM does not exist", "node", node.Name)
		return s.client.CoreV1().Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	case errors.Is(err, errUnreachable):
		return nil
	case err != nil || found.Status != "stopped" || hasTaint(node, taintShutdown):
		return err
	}
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: taintShutdown, Effect: corev1.TaintEffectNoSchedule})
	return s.updateNode(ctx, node)
}

// instance finds a Node's VM in the region that it names, or else in any.
func (c *cloudConfig) instance(ctx context.Context, node *corev1.Node) (string, vm, error) {
	regions := slices.Sorted(maps.Keys(c.regions))
	if region, vmid := instanceOf(node); vmid != 0 {
		regions = []string{region}
	}
	for _, region := range regions {
		api, err := c.region(region)
		if err != nil {
			return "", vm{}, err
		}
		found, err := api.vmOf(ctx, node)
		if err == nil && found.is(node) || err != nil && !errors.Is(err, errNoVM) {
			return region, found, err
		}
	}
	return "", vm{}, errNoVM
}

// instanceOf returns what a Node says of its VM; the VMID is 0 if nothing.
func instanceOf(node *corev1.Node) (region string, vmid int) {
	if rest, ok := strings.CutPrefix(node.Spec.ProviderID, "proxmox://"); ok {
		region, id, _ := strings.Cut(rest, "/")
		if vmid, err := strconv.Atoi(id); err == nil {
			return region, vmid
		}
	}
	region, _ = topologyOf(node)
	vmid, _ = strconv.Atoi(node.Annotations["proxmox.sinextra.dev/instance-id"])
	return region, vmid
}

func (s *StandIns) approveServingCertificates() {
	for _, request := range s.caches.requests.list() {
		if request.Spec.SignerName != certificatesv1.KubeletServingSignerName || len(request.Status.Conditions) > 0 {
			continue
		}
		request = request.DeepCopy()
		request.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{
			{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "Approved"},
		}
		s.do("approve "+request.Name, func(ctx context.Context) error {
			_, err := s.client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, request.Name, request, metav1.UpdateOptions{})
			return err
		})
	}
}
