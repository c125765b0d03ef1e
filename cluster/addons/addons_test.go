package addons_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// clusterHead has ten lines, and ends within the map under "kubernetes".
const clusterHead = `apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: [pve1.example.com]}
  talos: {version: v1.13.9}
  pools: [{name: cp, role: controlplane, count: 1, cpu: 2, memory: 4Gi, disk: {storage: local-lvm, size: 32Gi}}]
  kubernetes:
    version: 1.34.3
    endpoint: {vip: 192.0.2.10}
`

func build(t *testing.T, file string, opts addons.Options) (addons.Set, error) {
	t.Helper()
	parsed, err := spec.ParseCluster("cluster.yaml", []byte(file))
	if err != nil {
		t.Fatal(err)
	}
	if opts.Lookup.ReadFile != nil {
		parsed.Spec.Proxmox.CAFile = "ca.pem"
	}
	resolved, err := parsed.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	return addons.ForCluster(resolved, opts)
}

func mustBuild(t *testing.T, file string, opts addons.Options) addons.Set {
	t.Helper()
	set, err := build(t, file, opts)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func withCA(ca []byte) addons.Options {
	return addons.Options{Lookup: spec.Lookup{ReadFile: func(string) ([]byte, error) { return ca, nil }}}
}

func example(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "..", "examples", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func certificate(t *testing.T) []byte {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// wantValues compares an add-on's values, by dotted path, with JSON.
func wantValues(t *testing.T, set addons.Set, name string, want map[string]string) {
	t.Helper()
	a, on := set.Find(name)
	if !on {
		t.Fatalf("%s is off", name)
	}
	for path, want := range want {
		value, _, _ := unstructured.NestedFieldNoCopy(a.Values, strings.Split(path, ".")...)
		if got, _ := json.Marshal(value); string(got) != want {
			t.Errorf("%s: %s is %s, want %s", name, path, got, want)
		}
	}
}

const (
	onControlPlanes = `{"node-role.kubernetes.io/control-plane":""}`
	beforeInit      = `[{"key":"node-role.kubernetes.io/control-plane","operator":"Exists"},{"key":"node.cloudprovider.kubernetes.io/uninitialized","operator":"Exists"}]`
)

func TestTheCloudIntegrationExampleGetsItsAddons(t *testing.T) {
	set := mustBuild(t, example(t, "cloud-integration.yaml"), addons.Options{})
	wantValues(t, set, addons.Cilium, map[string]string{
		"ipv4.enabled": "true", "ipv6.enabled": "false", "ipam.mode": `"kubernetes"`,
		"routingMode": `"native"`, "autoDirectNodeRoutes": "true", "directRoutingSkipUnreachable": "true",
		"ipv4NativeRoutingCIDR": `"10.244.0.0/16"`, "bgpControlPlane.enabled": "true", "bpf.masquerade": "true",
		"kubeProxyReplacement": "true", "k8sServiceHost": `"localhost"`, "k8sServicePort": "7445",
		"cgroup": `{"autoMount":{"enabled":false},"hostRoot":"/sys/fs/cgroup"}`,
		"securityContext.capabilities.cleanCiliumState": `["NET_ADMIN","SYS_ADMIN","SYS_RESOURCE"]`,
		"securityContext.capabilities.ciliumAgent":      `["CHOWN","KILL","NET_ADMIN","NET_RAW","IPC_LOCK","SYS_ADMIN","SYS_RESOURCE","DAC_OVERRIDE","FOWNER","SETGID","SETUID"]`,
		"operator.priorityClassName":                    `"system-cluster-critical"`, "operator.replicas": "2",
		"hubble.ui.enabled": "false", "hubble.relay.enabled": "false", "gatewayAPI.enabled": "false", "envoy.enabled": "false",
	})
	wantValues(t, set, addons.TalosCCM, map[string]string{
		"enabledControllers": `["cloud-node","node-csr-approval"]`, "tolerations": beforeInit,
	})
	wantValues(t, set, addons.ProxmoxCCM, map[string]string{
		"enabledControllers": `["cloud-node-lifecycle"]`, "nodeSelector": onControlPlanes, "tolerations": beforeInit,
	})
	wantValues(t, set, addons.CSI, map[string]string{
		"nodeSelector":      onControlPlanes,
		"tolerations":       `[{"key":"node-role.kubernetes.io/control-plane","operator":"Exists"}]`,
		"node.nodeSelector": `{"node.cloudprovider.kubernetes.io/platform":"nocloud"}`,
		"node.tolerations":  `[{"operator":"Exists"}]`,
	})
	driver, _ := set.Find(addons.CSI)
	var classes []string
	for _, class := range driver.Classes {
		classes = append(classes, fmt.Sprint(class.Object["reclaimPolicy"], class.Object["parameters"]))
	}
	if diff := cmp.Diff([]string{
		"Deletemap[cache:none csi.storage.k8s.io/fstype:ext4 storage:local-lvm]",
		"Deletemap[cache:none csi.storage.k8s.io/fstype:ext4 storage:local-zfs]",
		"Deletemap[cache:none csi.storage.k8s.io/fstype:ext4 storage:ceph]",
	}, classes); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(addons.Machine{
		NoCNI: true, NoKubeProxy: true, KubePrismPort: 7445, NoDNSForwarding: true,
		ExternalCloudProvider: true, NodeInitialiser: addons.TalosCCM, RotateServerCertificates: true,
		TalosAPIRoles: []string{"os:reader"}, TalosAPINamespaces: []string{"kube-system"},
	}, set.Machine); diff != "" {
		t.Error(diff)
	}
}

func TestTheMultiSiteExampleGetsItsAddons(t *testing.T) {
	file := example(t, "multi-site.yaml")
	set := mustBuild(t, file, addons.Options{})
	parsed, _ := spec.ParseCluster("", []byte(file))
	endpoint := parsed.Spec.Kubernetes.Endpoint
	wantValues(t, set, addons.Cilium, map[string]string{
		"nodeIPAM.enabled": "true", "hubble.ui.enabled": "true", "hubble.relay.enabled": "true",
		"hubble.tls.auto": `{"method":"cronJob","schedule":"0 0 1 */4 *"}`,
		"k8sServiceHost":  fmt.Sprintf("%q", endpoint.Host), "k8sServicePort": fmt.Sprint(endpoint.Port),
	})
	if m := set.Machine; len(m.CloudProviderManifests) != 2 || !m.ExternalCloudProvider || !m.RotateServerCertificates || m.KubePrismPort != 0 {
		t.Errorf("machine config: %+v", m)
	}
	var secrets []string
	for _, c := range set.Credentials() {
		secrets = append(secrets, c.Namespace+"/"+c.Secret)
	}
	// These are the Secrets that upstream's manifests mount.
	if want := []string{"kube-system/proxmox-cloud-controller-manager", "csi-proxmox/proxmox-csi-plugin"}; !slices.Equal(secrets, want) {
		t.Errorf("Secrets: %q", secrets)
	}
}

func TestTheMachineConfigFollowsTheAddons(t *testing.T) {
	for settings, holds := range map[string]func(addons.Machine) bool{
		"cilium: {enabled: false}":                        func(m addons.Machine) bool { return !m.NoCNI && !m.NoKubeProxy && m.KubePrismPort == 0 },
		"cilium: {delivery: external}":                    func(m addons.Machine) bool { return m.NoCNI && m.NoKubeProxy },
		"cilium: {values: {kubeProxyReplacement: false}}": func(m addons.Machine) bool { return m.NoCNI && !m.NoKubeProxy },
		`cilium: {values: {k8sServicePort: "7446"}}`:      func(m addons.Machine) bool { return m.KubePrismPort == 7446 },
		"cilium: {}":                 func(m addons.Machine) bool { return !m.NoDNSForwarding && !m.TopologyLabels },
		"csi: {attachmentLimit: 28}": func(m addons.Machine) bool { return m.NodeLabels[csi.LabelAttachmentLimit] == "28" },
		"talosCCM: {enabled: false}": func(m addons.Machine) bool {
			return m.ExternalCloudProvider && !m.RotateServerCertificates && m.TalosAPIRoles == nil
		},
		"talosCCM: {values: {enabledControllers: [node-csr-approval]}}": func(m addons.Machine) bool {
			return m.ExternalCloudProvider && m.RotateServerCertificates
		},
		"talosCCM: {enabled: false}, proxmoxCCM: {enabled: false}": func(m addons.Machine) bool {
			return !m.ExternalCloudProvider && m.TopologyLabels
		},
	} {
		if m := mustBuild(t, clusterHead+"  addons: {"+settings+"}", addons.Options{}).Machine; !holds(m) {
			t.Errorf("%s: got %+v", settings, m)
		}
	}
}

func TestTheNodePluginDoesNotWaitForALabelThatNobodySets(t *testing.T) {
	set := mustBuild(t, clusterHead+"  addons: {talosCCM: {enabled: false}}", addons.Options{})
	wantValues(t, set, addons.CSI, map[string]string{"node.nodeSelector": "null"})
}

func TestCiliumFitsASingleNodeAndItsSubnets(t *testing.T) {
	set := mustBuild(t, clusterHead+`    podSubnets: [10.8.0.0/16, "2001:db8:1::/56"]
    serviceSubnets: [10.9.0.0/16, "2001:db8:2::/112"]
  addons: {cilium: {routing: native}}`, addons.Options{})
	wantValues(t, set, addons.Cilium, map[string]string{
		"operator.replicas": "1", "certgen.tolerations": `[{"key":"node-role.kubernetes.io/control-plane","operator":"Exists"}]`,
		"ipv6.enabled": "true", "ipv4NativeRoutingCIDR": `"10.8.0.0/16"`, "ipv6NativeRoutingCIDR": `"2001:db8:1::/56"`,
	})
}

func TestAnAddonCanBePinnedMovedAndGivenValues(t *testing.T) {
	set := mustBuild(t, clusterHead+`  addons:
    chartRepository: oci://mirror.example.com/charts
    cilium: {chart: {version: 1.19.6}, values: {operator: {replicas: 3}, cgroup: {hostRoot: null}}}
    csi: {chart: {path: charts/csi}}`, addons.Options{Lookup: spec.Lookup{Dir: "lab"}})
	wantValues(t, set, addons.Cilium, map[string]string{
		"operator": `{"priorityClassName":"system-cluster-critical","replicas":3,"rollOutPods":true}`,
		"cgroup":   `{"autoMount":{"enabled":false},"hostRoot":null}`,
	})
	cilium, _ := set.Find(addons.Cilium)
	driver, _ := set.Find(addons.CSI)
	if diff := cmp.Diff([]addons.Chart{
		{Repository: "oci://mirror.example.com/charts", Name: "cilium", Version: "1.19.6"},
		{Name: "proxmox-csi-plugin", Path: filepath.Join("lab", "charts", "csi")},
	}, []addons.Chart{cilium.Chart, driver.Chart}); diff != "" {
		t.Error(diff)
	}
}

func TestValuesThatUndoTheFileAreAllRefusedWithTheirLines(t *testing.T) {
	_, err := build(t, clusterHead+`  storageClasses: [{name: fast, storage: local-lvm}]
  addons:
    proxmoxCCM: {values: {enabledControllers: [cloud-node]}}
    csi:
      values:
        storageClass: []
        config: {clusters: [{token_secret: hunter2}]}
        existingConfigSecret: mine
        createNamespace: true`, withCA([]byte("not PEM")))
	for _, want := range []string{
		"cluster.yaml:13: spec.addons.proxmoxCCM.values.enabledControllers: both cloud controllers",
		"cluster.yaml:16: spec.addons.csi.values.storageClass", "cluster.yaml:17: spec.addons.csi.values.config",
		"cluster.yaml:18: spec.addons.csi.values.existingConfigSecret", "holds no PEM certificate", "values.createNamespace",
	} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q in:\n%v", want, err)
		}
	}
}

func TestAPrivateCAIsMountedAndChecksStayOn(t *testing.T) {
	set := mustBuild(t, clusterHead, withCA(certificate(t)))
	for _, c := range set.Credentials() {
		data, err := c.SecretData("a@pve!b", "s")
		if err != nil {
			t.Fatal(err)
		}
		config, err := csi.ParseConfig(data[csi.ConfigKey])
		want := csi.Connection{Region: "lab", URL: "https://pve1.example.com:8006/api2/json", TokenID: "a@pve!b", TokenSecret: "s"}
		if err != nil || config.Clusters[0] != want {
			t.Errorf("%s: got %+v, %v", c.Name, config, err)
		}
		wantValues(t, set, c.Secret, map[string]string{
			"extraVolumes":      `[{"configMap":{"name":"` + c.Secret + `-ca"},"name":"proxmox-ca"}]`,
			"extraVolumeMounts": `[{"mountPath":"/etc/ssl/certs/proxmox-ca.pem","name":"proxmox-ca","readOnly":true,"subPath":"ca.crt"}]`,
		})
		a, _ := set.Find(c.Secret)
		if !slices.ContainsFunc(a.Objects, func(o *unstructured.Unstructured) bool { return o.GetName() == c.Secret+"-ca" }) {
			t.Errorf("%s has no ConfigMap for the CA", a.Name)
		}
	}
	byURL := mustBuild(t, example(t, "multi-site.yaml"), withCA(certificate(t)))
	if len(byURL.Warnings) != 2 || !strings.Contains(byURL.Warnings[0], "cannot be mounted") {
		t.Errorf("by URL: warnings %q", byURL.Warnings)
	}
}

func TestThePodsCanReachProxmoxByAnotherURLThanTheOperator(t *testing.T) {
	file := strings.Replace(clusterHead, "[pve1.example.com]", "[localhost], addonEndpoint: 192.0.2.5", 1)
	var urls []string
	for _, c := range mustBuild(t, file, addons.Options{}).Credentials() {
		urls = append(urls, c.Config.Clusters[0].URL)
	}
	if want := "https://192.0.2.5:8006/api2/json"; !slices.Equal(urls, []string{want, want}) {
		t.Errorf("got %q, want %s for both", urls, want)
	}
}

func TestTokensGetOnlyWhatTheirProxmoxKnows(t *testing.T) {
	set := mustBuild(t, clusterHead+"  storageClasses: [{name: r, storage: tank, replicate: {zones: [pve1, pve2]}}]", addons.Options{})
	ccm, driver := set.Credentials()[0], set.Credentials()[1]
	if got := fmt.Sprint(ccm.Privileges(8), ccm.Privileges(9)); got != "[Sys.Audit VM.Audit] [Sys.Audit VM.Audit VM.GuestAgent.Audit]" {
		t.Errorf("cloud controller: %s", got)
	}
	if got := driver.Privileges(9); !slices.Equal(got, csi.Privileges(9, true)) {
		t.Errorf("a replicating driver: %q", got)
	}
}
