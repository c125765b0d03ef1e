package nodeconfig_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/test/testenv"
)

// The IDs that the real factory gives the guest agent, alone and with Tailscale.
const (
	withAgent     = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
	withTailscale = "7d4c31cbd96db9f90c874990697c523482b2bae27fb4631d5583dcd9c281b1ff"
)

// The test tools' talosctl is 1.12. It reads our configs for 1.13 too, since they
// use nothing that is new there.
func TestRealTalosctlAcceptsEveryExampleOnEveryVersion(t *testing.T) {
	t.Parallel()
	talosctl := testenv.Tool(t, "talosctl")
	clusters := 0
	for _, path := range must(filepath.Glob(examples + "/*.yaml")) {
		if file, err := spec.Parse(path, must(os.ReadFile(path))); err != nil || file.Cluster == nil {
			continue
		}
		clusters++
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			r := example(t, filepath.Base(path))
			validate := func(node spec.Node) {
				r.write("node.yaml", string(r.config(node).Bytes()))
				cmd := exec.CommandContext(t.Context(), talosctl, "validate", "--strict", "--mode", "metal", "--config", r.in.Lookup.Path("node.yaml"))
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("%s for Talos %q: %v\n%s", node.Name, r.in.TalosVersion, err, out)
				}
			}
			for _, node := range r.file.Nodes {
				if node.Index == 1 {
					validate(node)
				}
			}
			for _, r.in.TalosVersion = range []string{"v1.11.6", "v1.12.6", "v1.13.9"} {
				if r.in.TalosVersion != r.file.Talos.Version.String() {
					validate(r.controlPlane())
					validate(r.worker())
				}
			}
		})
	}
	if clusters < 4 {
		t.Errorf("found %d example clusters", clusters)
	}
}

func TestCloudIntegration(t *testing.T) {
	t.Parallel()
	r := example(t, "cloud-integration.yaml")

	t.Run("the image is the factory's nocloud one, named by schematic and version", func(t *testing.T) {
		image := nodeconfig.Image(r.file.Talos.ForNodes())
		equal(t, "image", image, talos.Image{Schematic: withAgent, Version: "v1.12.6"})
		equal(t, "file", image.FileName(), "talos-v1.12.6-ce4c980550dd-nocloud-amd64.iso")
	})
	t.Run("every node, workers too, has its own metadata and provider ID", func(t *testing.T) {
		types := map[string]string{"a": "4VCPU-8GB", "b": "4VCPU-8GB", "c": "4VCPU-8GB", "apps": "8VCPU-16GB", "edge": "4VCPU-8GB"}
		equal(t, "nodes", len(r.file.Nodes), len(types))
		for i, node := range r.file.Nodes {
			equal(t, node.Name, nodeconfig.Nocloud(r.file, node, node.Host, 101+i), talos.Nocloud{
				Hostname: fmt.Sprintf("%s-%s-example-com", node.Pool, node.Role), InstanceID: strconv.Itoa(101 + i), InstanceType: types[node.Pool],
				ProviderID: fmt.Sprintf("proxmox://dc1/%d", 101+i), Region: "dc1", Zone: node.Host,
				Interfaces: []talos.Interface{{MAC: node.NICs[0].MAC, DHCP4: true}},
			})
		}
	})
	t.Run("Talos makes way for Cilium and waits for the cloud controller", func(t *testing.T) {
		for _, node := range []spec.Node{r.controlPlane(), r.worker()} {
			cfg := r.load(node)
			features := cfg.Machine().Features()
			equal(t, "hostname", cfg.NetworkHostnameConfig().Hostname(), node.Name)
			equal(t, "CNI", cfg.Cluster().Network().CNI().Name(), "none")
			equal(t, "KubePrism", features.KubePrism().Enabled() && features.KubePrism().Port() == 7445, true)
			equal(t, "DNS forwarding, which masquerading breaks", features.HostDNS().ForwardKubeDNSToHost(), false)
			equal(t, "external cloud provider", cfg.Cluster().ExternalCloudProvider().Enabled(), true)
			equal(t, "Talos API access", features.KubernetesTalosAPIAccess().Enabled(), node.Role == spec.ControlPlane)
		}
		cfg := r.load(r.controlPlane())
		access := cfg.Machine().Features().KubernetesTalosAPIAccess()
		equal(t, "kube-proxy", cfg.Cluster().Proxy().Enabled(), false)
		equal(t, "who may use the Talos API", append(access.AllowedRoles(), access.AllowedKubernetesNamespaces()...), []string{"os:reader", "kube-system"})
	})
	t.Run("DNS forwarding stays on without masquerading", func(t *testing.T) {
		r := example(t, "cloud-integration.yaml", "bpfMasquerade: true", "bpfMasquerade: false")
		equal(t, "DNS forwarding", r.load(r.worker()).Machine().Features().HostDNS().ForwardKubeDNSToHost(), true)
	})
}

func TestMultiSite(t *testing.T) {
	t.Parallel()
	r := example(t, "multi-site.yaml")
	r.in.Manifests = []talos.Manifest{{Name: "cilium", Contents: "kind: DaemonSet\n"}}
	cp, worker := r.load(r.controlPlane()), r.load(r.worker())
	tailnet := []string{"100.64.0.0/10", "fd7a:115c:a1e0::/96"}

	t.Run("the API server listens on the endpoint's port and under its name", func(t *testing.T) {
		equal(t, "endpoint", worker.Cluster().Endpoint().String(), "https://k8s.example.com:7443")
		equal(t, "port", cp.Cluster().LocalAPIServerPort(), 7443)
		equal(t, "SANs", cp.Cluster().CertSANs(), []string{"k8s.example.com"})
		equal(t, "VIPs", len(cp.NetworkVirtualIPConfigs()), 0)
	})
	t.Run("versions are pinned and subnets are dual-stack", func(t *testing.T) {
		equal(t, "versions", r.config(r.controlPlane()).Kubernetes(), talos.KubernetesAt("1.34.3"))
		equal(t, "pods", worker.Cluster().Network().PodCIDRs(), []string{"10.244.0.0/16", "fd00:10:244::/56"})
		equal(t, "services", worker.Cluster().Network().ServiceCIDRs(), []string{"10.96.0.0/12", "fd00:10:96::/112"})
		equal(t, "CNI", cp.Cluster().Network().CNI().Name(), "none")
		equal(t, "kube-proxy", cp.Cluster().Proxy().Enabled(), false)
		equal(t, "scheduling on control planes", cp.Cluster().ScheduleOnControlPlanes(), true)
	})
	t.Run("nodes meet over Tailscale", func(t *testing.T) {
		service := worker.ExtensionServiceConfigs()[0]
		equal(t, "service", service.Name(), "tailscale")
		equal(t, "environment", service.Environment(), []string{"TS_AUTHKEY=" + authKey, "TS_HOSTNAME=apps-worker-example-com"})
		equal(t, "kubelet subnets", worker.Machine().Kubelet().NodeIP().ValidSubnets(), tailnet)
		equal(t, "etcd subnets", cp.Cluster().Etcd().AdvertisedSubnets(), tailnet)
	})
	t.Run("OIDC signs people in and one group administers", func(t *testing.T) {
		equal(t, "flags", cp.Cluster().APIServer().ExtraArgs(), map[string][]string{
			"oidc-issuer-url": {"https://id.example.com"}, "oidc-client-id": {"kubernetes"},
			"oidc-username-claim": {"email"}, "oidc-username-prefix": {"oidc:"},
			"oidc-groups-claim": {"groups"}, "oidc-groups-prefix": {"oidc:"},
		})
		var binding rbacv1.ClusterRoleBinding
		if err := yaml.UnmarshalStrict([]byte(cp.Cluster().InlineManifests()[1].Contents()), &binding); err != nil {
			t.Fatal(err)
		}
		equal(t, "role", binding.RoleRef.Name, "cluster-admin")
		equal(t, "subjects", binding.Subjects, []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: "Group", Name: "oidc:admins"}})
	})
	t.Run("taking the last admin group away empties the binding", func(t *testing.T) {
		r := example(t, "multi-site.yaml", "adminGroups: [admins]", "")
		equal(t, "no subjects", strings.Contains(must(nodeconfig.Manifests(r.file, r.in.Lookup))[0].Contents, "subjects: []"), true)
	})
	t.Run("it installs with the nocloud installer, on the VirtIO disk", func(t *testing.T) {
		equal(t, "installer", worker.Machine().Install().Image(), "factory.talos.dev/nocloud-installer/"+withTailscale+":v1.12.6")
		equal(t, "disk", worker.Machine().Install().Disk(), "/dev/vda")
		equal(t, "the hostname field that Talos 1.12 refuses", worker.RawV1Alpha1().Hostname(), "")
	})
	t.Run("nodes carry labels for public, host and Proxmox cluster", func(t *testing.T) {
		label := func(labels map[string]string) []string {
			return []string{labels["example.com/public"], labels["example.com/host"], labels["example.com/proxmox-cluster"]}
		}
		equal(t, "control plane", label(cp.Machine().NodeLabels()), []string{"true", "pve1", "dc1"})
		equal(t, "worker", label(worker.Machine().NodeLabels()), []string{"false", "pve3", "dc1"})
	})
	t.Run("add-ons arrive inline and by URL, at the control planes", func(t *testing.T) {
		equal(t, "inline", inlineNames(cp), []string{"cilium", "kubepve-oidc-admins"})
		equal(t, "inline on a worker", inlineNames(worker), nil)
		equal(t, "cloud provider manifests", cp.Cluster().ExternalCloudProvider().ManifestURLs(), []string{r.file.Addons.ProxmoxCCM.URL, r.file.Addons.CSI.URL})
		equal(t, "metrics-server", strings.Contains(strings.Join(cp.Cluster().ExtraManifestURLs(), " "), "/metrics-server/"), true)
	})
	t.Run("kubelets rotate certificates only while something approves them", func(t *testing.T) {
		equal(t, "external cloud provider", worker.Cluster().ExternalCloudProvider().Enabled(), true)
		equal(t, "flags", worker.Machine().Kubelet().ExtraArgs(), map[string][]string{"rotate-server-certificates": {"true"}})
		r := example(t, "multi-site.yaml", "  addons:\n", "  addons:\n    talosCCM: {enabled: false}\n")
		equal(t, "flags without the approver", r.load(r.worker()).Machine().Kubelet().ExtraArgs(), nil)
	})
	t.Run("everyday edits reboot nothing", func(t *testing.T) {
		edited := example(t, "multi-site.yaml", "version: 1.34.3", "version: 1.35.0", "clientID: kubernetes", "clientID: k8s", "example.com/host", "example.com/hypervisor")
		diff := must(talos.Diff(r.config(r.controlPlane()), edited.config(edited.controlPlane())))
		equal(t, "changes without a reboot", len(diff.Changes) > 6 && !diff.Reboot, true)
	})
}

func TestAutomaticPlacement(t *testing.T) {
	t.Parallel()
	r := example(t, "automatic-placement.yaml")

	t.Run("hostnames follow the pattern, and VLANs stay out of the guest", func(t *testing.T) {
		node := r.file.Nodes[3]
		equal(t, "hostname", r.load(node).NetworkHostnameConfig().Hostname(), "kub-dev-w1")
		data := nodeconfig.Nocloud(r.file, node, "pve2", 203)
		equal(t, "zone", data.Zone, "pve2")
		equal(t, "cards", data.Interfaces, []talos.Interface{{MAC: node.NICs[0].MAC, DHCP4: true}})
	})
	t.Run("control planes share the VIP", func(t *testing.T) {
		for _, node := range r.file.ControlPlanes() {
			equal(t, node.Name, r.load(node).NetworkVirtualIPConfigs()[0].VIP().String(), "192.0.2.10")
		}
	})
	t.Run("growing a pool changes no other node's config", func(t *testing.T) {
		grown := example(t, "automatic-placement.yaml", "name: web, count: 2", "name: web, count: 5")
		for i, node := range r.file.Nodes {
			equal(t, node.Name, must(talos.Diff(r.config(node), grown.config(grown.file.Nodes[i]))).Changes, nil)
		}
	})
}
