package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox/controlplane"
	"github.com/kubepve/kubepve/test/sandbox/standin"
)

// ExistingOptions shape a cluster that somebody else built.
type ExistingOptions struct {
	// Name defaults to "existing". Its nodes and their VMs are NAME-1 and up,
	// dealt out over the hosts in turn. All of them run pods.
	Name string
	// Nodes defaults to three.
	Nodes int
	// NoDriver leaves out the CSI driver. Otherwise it is in the namespace
	// csi-proxmox, with the token NAME-csi@pve!csi in the Secret
	// proxmox-csi-plugin, and the classes "data" (the default) and "data-retain".
	NoDriver bool
	// NoLabels and NoProviderID leave those off the Nodes.
	NoLabels, NoProviderID bool
}

// StartExisting starts a cluster like one from kubeadm, and returns when its
// nodes and its driver are ready.
func (s *Sandbox) StartExisting(ctx context.Context, o ExistingOptions) (*Cluster, error) {
	o.Name, o.Nodes = cmp.Or(o.Name, "existing"), cmp.Or(o.Nodes, 3)
	nodes := existingNodes{}
	for i := range o.Nodes {
		name, host := fmt.Sprintf("%s-%d", o.Name, i+1), s.hosts[i%len(s.hosts)]
		vmid, err := s.addVM(name, host)
		if err != nil {
			return nil, fmt.Errorf("adding VM %s: %w", name, err)
		}
		node := standin.Machine{Name: name}
		if !o.NoLabels {
			node.Labels = map[string]string{corev1.LabelTopologyRegion: Region, corev1.LabelTopologyZone: host}
		}
		if !o.NoProviderID {
			node.ProviderID = fmt.Sprintf("proxmox://%s/%d", Region, vmid)
		}
		nodes[vmid] = node
	}
	s.Proxmox.Refresh()

	var driver string
	if !o.NoDriver {
		driver = s.driverManifests(o.Name)
	}
	c, err := s.startCluster(ctx, o.Name, controlplane.Options{Admission: baselinePodSecurity}, nodes, driver)
	if err != nil {
		return nil, err
	}
	return c, poll(ctx, "the nodes of "+o.Name, func() (bool, error) { return c.nodesReady(ctx, o.Nodes, !o.NoDriver && !o.NoLabels) })
}

// baselinePodSecurity is Talos's default, so that a privileged pod needs its
// namespace to be labelled here too.
var baselinePodSecurity = []controlplane.AdmissionPlugin{{Name: "PodSecurity", Configuration: map[string]any{
	"apiVersion": "pod-security.admission.config.k8s.io/v1",
	"kind":       "PodSecurityConfiguration",
	"defaults":   map[string]string{"enforce": "baseline"},
	"exemptions": map[string][]string{"namespaces": {metav1.NamespaceSystem}},
}}}

func (s *Sandbox) addVM(name, host string) (vmid int, err error) {
	s.seeding.Lock()
	defer s.seeding.Unlock()
	for vmid = 500; ; vmid++ {
		if _, taken := s.Proxmox.Guest(vmid); !taken {
			break
		}
	}
	return vmid, s.Proxmox.AddGuest(proxmoxtest.Guest{Host: host, VMID: vmid, Running: true, Config: map[string]string{
		"name": name, "cores": "8", "memory": "16384", "cpu": "host", "smbios1": "uuid=" + uuid.NewString(),
		"scsihw": "virtio-scsi-single", "scsi0": "local-lvm:16", "net0": "virtio,bridge=vmbr0",
	}})
}

// driverPrivileges are those of the driver's own documentation.
var driverPrivileges = []string{"VM.Audit", "VM.Config.Disk", "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"}

func (s *Sandbox) driverManifests(cluster string) string {
	token := s.Proxmox.AddToken(cluster+"-csi@pve!csi", proxmoxtest.Grant{Path: "/", Privileges: driverPrivileges})
	id, secret, _ := strings.Cut(token, "=")
	return render("driver.yaml", map[string]any{
		"URL": strings.TrimSuffix(s.Endpoint, "/api2/json") + "/api2/json", "TokenID": id, "TokenSecret": secret,
		"Region": Region, "Storage": DataStorage,
	})
}

func (c *Cluster) nodesReady(ctx context.Context, count int, withDriver bool) (bool, error) {
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil || len(nodes.Items) < count || slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return len(n.Spec.Taints) > 0 }) {
		return false, err
	}
	if !withDriver {
		return true, nil
	}
	csiNodes, err := c.Client.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	return len(csiNodes.Items) == count && !slices.ContainsFunc(csiNodes.Items, func(n storagev1.CSINode) bool { return len(n.Spec.Drivers) == 0 }), nil
}

// existingNodes holds what each VM's kubelet is configured with, by VMID.
type existingNodes map[int]standin.Machine

func (e existingNodes) survey(guests map[int]guest) survey {
	machines := map[int]standin.Machine{}
	for vmid, node := range e {
		g := guests[vmid]
		m := kubeletOn(g.vm)
		m.Name, m.Labels, m.ProviderID = node.Name, node.Labels, node.ProviderID
		m.Up, m.BootID = g.bootID != "" && g.talos == nil, g.bootID
		m.OSImage, m.KubeletVersion = "Debian GNU/Linux 12 (bookworm)", "v"+KubernetesVersion
		machines[vmid] = m
	}
	return survey{machines: machines}
}
