package sandbox

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/testenv"
)

// lab is a control plane and a worker that one test takes through their life.
type lab struct {
	byHand
	*Cluster
	cp, worker         recipe
	cpNode, workerNode talos.Node
}

func TestAClusterBuiltByHandMeetsWhatItWouldOnRealHardware(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "helm")
	l := bootstrapLab(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the API answers at the VIP, under the config's CA", l.apiAnswers},
		{"manifests are created, inline and by URL", l.manifestsAreCreated},
		{"nodes need a CNI, and pods need their node initialised", l.addonsWaitForEachOther},
		{"a privileged pod needs its namespace labelled", l.podSecurityHolds},
		{"a worker cannot taint itself later", l.workerCannotTaintItself},
		{"the driver checks certificates, and reads a new Secret only at a restart", l.secretNeedsRestart},
		{"pending changes need a stop and a start", l.pendingChangesNeedPowerCycle},
		{"a graceful reset drains, and the Node goes with its VM", l.resetDrains},
		{"a changed component gets a new mirror pod", l.mirrorPodIsReplaced},
		{"etcd comes back from a snapshot", l.etcdRecovers},
		{"the API needs etcd's quorum", l.apiNeedsQuorum},
		{"the cluster ends with its last control plane", l.clusterEnds},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func configMap(name string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}"
}

func bootstrapLab(t *testing.T) *lab {
	l := &lab{byHand: newByHand(t, Options{Hosts: 1, Delays: Delays{NodeLost: 1}})}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, configMap("by-url")) }))
	t.Cleanup(web.Close)
	l.cp, l.worker = l.recipe("cp", 100), l.recipe("worker", 101)
	for _, c := range []*talos.ConfigOptions{&l.cp.config, &l.worker.config} {
		c.NoCNI, c.NoKubeProxy, c.ExternalCloudProvider, c.RotateServerCertificates = true, true, true, true
		c.TalosAPIRoles, c.TalosAPINamespaces = []string{"os:reader"}, []string{"kube-system"}
		c.InlineManifests, c.ManifestURLs = []talos.Manifest{{Name: "inline", Contents: configMap("inline")}}, []string{web.URL}
	}
	l.worker.config.ControlPlane = false
	l.worker.config.Taints = []talos.Taint{{Key: "from-the-start", Effect: "PreferNoSchedule"}}
	l.cpNode, l.workerNode = l.install(t, l.cp), l.install(t, l.worker)
	l.awaitPhase(t, l.cp, talostest.Running)
	if answers(t.Context(), l.Addr(firstVIP)) {
		t.Fatal("the API answers before bootstrap")
	}
	check(t, l.talos.Bootstrap(t.Context(), l.cpNode))
	l.awaitAPI(t)
	return l
}

func (l *lab) awaitAPI(t *testing.T) {
	t.Helper()
	eventually(t, "the Kubernetes API", func() bool { return answers(t.Context(), l.Addr(firstVIP)) })
	l.Cluster = l.byHand.Cluster("lab")
}

func (l *lab) helm(t *testing.T, chart string, values ...string) {
	t.Helper()
	args := []string{"upgrade", "--install", chart, chart, "--repo", l.ChartsURL, "--namespace", "kube-system", "--kubeconfig", l.Kubeconfig}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("helm: %v: %s", err, output)
	}
}

func (l *lab) awaitPod(t *testing.T, prefix, what string, done func(corev1.Pod) bool) {
	t.Helper()
	eventually(t, "pod "+prefix+" "+what, func() bool {
		pods := must(l.Client.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{}))(t)
		return slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return strings.HasPrefix(p.Name, prefix) && done(p) })
	})
}

func running(pod corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready
}

func tainted(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func (l *lab) awaitLog(t *testing.T, text string) {
	t.Helper()
	eventually(t, "the stand-ins to log "+text, func() bool {
		return bytes.Contains(must(os.ReadFile(filepath.Join(filepath.Dir(l.Kubeconfig), "stand-ins.log")))(t), []byte(text))
	})
}

func (l *lab) apply(t *testing.T, node talos.Node, config talos.ConfigOptions, patch string) {
	t.Helper()
	config.Patches = []talos.Patch{{Name: "test", YAML: []byte(patch)}}
	must(l.talos.Apply(t.Context(), node, must(talos.NewConfig(l.secrets, config))(t), talos.ApplyOptions{}))(t)
}

func (l *lab) apiAnswers(t *testing.T) {
	for _, server := range []string{l.cp.config.Endpoint, "https://" + l.cpNode.Address.String() + ":6443"} {
		kubeconfig := must(l.secrets.Kubeconfig(talos.KubeconfigOptions{Cluster: "lab", Server: server}))(t)
		client := must(kubernetes.NewForConfig(must(clientcmd.RESTConfigFromKubeConfig(kubeconfig))(t)))(t)
		must(client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t)
	}
	if answers(t.Context(), l.workerNode.Address) {
		t.Error("a worker serves the API")
	}
}

func (l *lab) manifestsAreCreated(t *testing.T) {
	for _, name := range []string{"inline", "by-url"} {
		eventually(t, "ConfigMap "+name, func() bool {
			_, err := l.Client.CoreV1().ConfigMaps("default").Get(t.Context(), name, metav1.GetOptions{})
			return err == nil
		})
	}
}

func (l *lab) addonsWaitForEachOther(t *testing.T) {
	const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	l.helm(t, "cilium", "hubble.relay.enabled=true", "k8sServiceHost=localhost", "k8sServicePort=7445")
	awaitEvent(t, l.Cluster, "kube-system", "SYS_MODULE")
	awaitNode(t, l.Cluster, "worker", "to lack a CNI", func(n *corev1.Node) bool { return len(n.Status.Conditions) > 0 && !isReady(n) })

	l.helm(t, "cilium", "hubble.relay.enabled=true", "k8sServiceHost=localhost", "k8sServicePort=7445", "securityContext.capabilities.ciliumAgent={NET_ADMIN}")
	awaitNode(t, l.Cluster, "worker", "to be Ready", isReady)
	awaitEvent(t, l.Cluster, "kube-system", "untolerated taint")
	l.awaitPod(t, "hubble-relay", "to wait for a node", func(p corev1.Pod) bool { return p.Spec.NodeName == "" })

	l.helm(t, "talos-cloud-controller-manager")
	node := awaitNode(t, l.Cluster, "worker", "to be initialised", func(n *corev1.Node) bool { return !tainted(n, uninitialized) })
	if node.Spec.ProviderID != "proxmox://sandbox/101" || node.Labels[corev1.LabelTopologyZone] != "pve1" {
		t.Errorf("the Node has provider ID %q and labels %v", node.Spec.ProviderID, node.Labels)
	}
	l.awaitPod(t, "hubble-relay", "to run", running)
	eventually(t, "the kubelets' certificates to be approved", func() bool {
		requests := must(l.Client.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{}))(t).Items
		return len(requests) == 2 && len(requests[0].Status.Conditions) == 1 && len(requests[1].Status.Conditions) == 1
	})
}

func (l *lab) podSecurityHolds(t *testing.T) {
	err := l.Apply(t.Context(), `{apiVersion: v1, kind: Pod, metadata: {name: root}, spec: {containers: [{name: a, image: a, securityContext: {privileged: true}}]}}`)
	if err == nil || !strings.Contains(err.Error(), `violates PodSecurity "baseline`) {
		t.Errorf("got %v", err)
	}
}

func (l *lab) workerCannotTaintItself(t *testing.T) {
	l.apply(t, l.workerNode, l.worker.config, "machine: {nodeTaints: {later: NoSchedule}, nodeLabels: {with-taint: x}}")
	l.awaitLog(t, "not allowed to modify taints")

	l.apply(t, l.workerNode, l.worker.config, "machine: {nodeLabels: {alone: x}}")
	node := awaitNode(t, l.Cluster, "worker", "to get its label", func(n *corev1.Node) bool { return n.Labels["alone"] == "x" })
	if tainted(node, "later") || !tainted(node, "from-the-start") {
		t.Errorf("the taints are %v", node.Spec.Taints)
	}
}

func (l *lab) secretNeedsRestart(t *testing.T) {
	ctx, secrets := t.Context(), l.Client.CoreV1().Secrets("kube-system")
	config := func(token string, insecure bool) *corev1.Secret {
		id, secret, _ := strings.Cut(token, "=")
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "pve"}, StringData: map[string]string{"config.yaml": fmt.Sprintf(
			"clusters: [{url: %q, insecure: %t, region: sandbox, token_id: %q, token_secret: %q}]",
			must(proxmox.NormalizeURL(l.Endpoint))(t), insecure, id, secret,
		)}}
	}
	l.helm(t, "proxmox-csi-plugin", "existingConfigSecret=pve", "storageClass[0].name=data", "storageClass[0].storage=data")
	l.helm(t, "proxmox-cloud-controller-manager", "existingConfigSecret=pve", "enabledControllers={cloud-node-lifecycle}",
		`nodeSelector.kubernetes\.io/hostname=cp`)
	awaitEvent(t, l.Cluster, "kube-system", `secret "pve" not found`)

	must(secrets.Create(ctx, config(l.Token, false), metav1.CreateOptions{}))(t)
	l.awaitPod(t, "proxmox-csi-plugin-controller", "to run", running)
	l.awaitPod(t, "proxmox-cloud-controller-manager", "to run", running)
	must(secrets.Update(ctx, config(l.Proxmox.AddToken("new@pve!token", proxmoxtest.Grant{Path: "/", Privileges: driverPrivileges}), true), metav1.UpdateOptions{}))(t)
	must(l.create(ctx, Workload{Namespace: "default", Name: "db", Class: "data"}))(t)
	l.awaitLog(t, "certificate signed by unknown authority")
	awaitEvent(t, l.Cluster, "default", "did not have enough free storage")

	check(t, l.Client.CoreV1().Pods("kube-system").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/name in (proxmox-csi-plugin, proxmox-cloud-controller-manager)",
	}))
	check(t, l.WaitReady(ctx, "default", "db"))
}

func (l *lab) pendingChangesNeedPowerCycle(t *testing.T) {
	ctx := t.Context()
	cpusAfterBoot := func() int64 {
		bootID := l.awaitPhase(t, l.worker, talostest.Running).BootID
		node := awaitNode(t, l.Cluster, "worker", "to be back", func(n *corev1.Node) bool { return n.Status.NodeInfo.BootID == bootID && isReady(n) })
		return node.Status.Capacity.Cpu().Value()
	}
	check(t, l.pve.UpdateVM(ctx, l.worker.ref, proxmox.UpdateOptions{Set: proxmox.VMOptions{"cores": "6"}}))
	l.reboot(t, l.worker, l.workerNode)
	if cpus := cpusAfterBoot(); cpus != 2 {
		t.Errorf("%d CPUs after a reboot, want the old 2", cpus)
	}

	check(t, l.pve.ShutdownVM(ctx, l.worker.ref, time.Minute))
	awaitNode(t, l.Cluster, "worker", "to be seen as shut down", func(n *corev1.Node) bool { return tainted(n, "node.cloudprovider.kubernetes.io/shutdown") })
	check(t, l.pve.StartVM(ctx, l.worker.ref))
	if cpus := cpusAfterBoot(); cpus != 6 {
		t.Errorf("%d CPUs after a start, want 6", cpus)
	}
	check(t, l.WaitReady(ctx, "default", "db"))
}

func (l *lab) resetDrains(t *testing.T) {
	ctx := t.Context()
	check(t, l.talos.Reset(ctx, l.workerNode, talos.ResetOptions{Graceful: true}))
	eventually(t, "the VM to stop", func() bool { return must(l.pve.VMState(ctx, l.worker.ref))(t) != proxmox.Running })
	pods := must(l.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=worker"}))(t)
	if node := must(l.Client.CoreV1().Nodes().Get(ctx, "worker", metav1.GetOptions{}))(t); !node.Spec.Unschedulable || len(pods.Items) > 0 {
		t.Errorf("cordoned: %t, with %d pods", node.Spec.Unschedulable, len(pods.Items))
	}

	check(t, l.pve.DeleteVM(ctx, l.worker.ref))
	eventually(t, "the cloud controller to delete the Node", func() bool {
		_, err := l.Client.CoreV1().Nodes().Get(ctx, "worker", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func (l *lab) mirrorPodIsReplaced(t *testing.T) {
	var before types.UID
	l.awaitPod(t, "kube-scheduler-cp", "to run", func(p corev1.Pod) bool { before = p.UID; return running(p) })
	l.apply(t, l.cpNode, l.cp.config, `cluster: {scheduler: {extraArgs: {broken: "true"}}}`)
	l.awaitPod(t, "kube-scheduler-cp", "to crash", func(p corev1.Pod) bool {
		return p.UID != before && p.Status.Phase == corev1.PodRunning && !running(p)
	})
}

func (l *lab) etcdRecovers(t *testing.T) {
	ctx := t.Context()
	var snapshot bytes.Buffer
	must(l.talos.EtcdSnapshot(ctx, l.cpNode, &snapshot))(t)
	check(t, l.Apply(ctx, configMap("after-the-snapshot")))
	boots := l.Machine(100).Info().Boots
	check(t, l.talos.Reset(ctx, l.cpNode, talos.ResetOptions{KeepConfig: true, Reboot: true}))
	eventually(t, "the API to go with etcd", func() bool { return l.Machine(100).Info().Boots > boots && !answers(ctx, l.Addr(firstVIP)) })
	l.awaitPhase(t, l.cp, talostest.Running)

	check(t, l.talos.EtcdRecover(ctx, l.cpNode, &snapshot))
	l.awaitAPI(t)
	must(l.Client.CoreV1().Secrets("kube-system").Get(ctx, "pve", metav1.GetOptions{}))(t)
	if _, err := l.Client.CoreV1().ConfigMaps("default").Get(ctx, "after-the-snapshot", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("what was written after the snapshot: %v", err)
	}
}

func (l *lab) apiNeedsQuorum(t *testing.T) {
	ctx, second := t.Context(), l.recipe("cp-2", 102)
	node := l.install(t, second)
	eventually(t, "the second control plane's API", func() bool { return answers(ctx, node.Address) })

	check(t, l.pve.StopVM(ctx, second.ref))
	eventually(t, "the API to go everywhere", func() bool {
		return !answers(ctx, node.Address) && !answers(ctx, l.cpNode.Address) && !answers(ctx, l.Addr(firstVIP))
	})
	check(t, l.pve.StartVM(ctx, second.ref))
	l.awaitAPI(t)

	check(t, l.pve.StopVM(ctx, second.ref))
	check(t, l.pve.DeleteVM(ctx, second.ref))
}

func (l *lab) clusterEnds(t *testing.T) {
	check(t, l.pve.StopVM(t.Context(), l.cp.ref))
	if l.byHand.Cluster("lab") == nil {
		t.Error("stopping a VM ended the cluster")
	}
	check(t, l.pve.DeleteVM(t.Context(), l.cp.ref))
	eventually(t, "the cluster to end", func() bool { return l.byHand.Cluster("lab") == nil })
}
