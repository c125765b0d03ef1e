package cluster_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/sopstest"
)

func TestPoolsThatDifferWithTheirSecretsInGit(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, pair)
	secrets, err := someSecrets()
	must(t, err)
	bundle, err := secrets.Marshal()
	must(t, err)
	sopstest.Write(t, sopstest.Recipient(t), r.secretsPath(), string(bundle))
	must(t, os.Mkdir(filepath.Join(r.dir, ".git"), 0o700))
	live(t, r,
		chapter{"a GPU node gets its own image, a free device and its resource pool", addGPUNode},
		chapter{"one node is upgraded and resized, and promoting it reboots only the others", runCanary},
		chapter{"a VM moves to a resource pool while it runs", moveToPool},
		chapter{"secrets reach the nodes, and no plan or error", deliverSecrets},
	)
}

func TestNodesWhoseNamesHaveADomainJoinAndLeave(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, pair)
	r.pool("cp").Count, r.pool("worker").Count = 3, 0
	r.file.Spec.Kubernetes.ScheduleOnControlPlanes = true
	r.pool("cp").Overrides = []spec.Override{{Index: 1, Name: "one.example.com"}, {Index: 2, Name: "two.example.com"}}
	r.apply(t)
	r.carryOut(t, replacing("two.example.com"))
	r.awaitHealthy(t)
	same(t, "Nodes", []string{"lab-cp-3", "one.example.com", "two.example.com"}, r.nodeNames(t))
	same(t, "the next plan", nil, r.plan(t).Steps)
}

func addGPUNode(t *testing.T, r *rig) {
	must(t, r.Proxmox.Call("POST", "/pools", "poolid=gpus"))
	must(t, r.Proxmox.Call("POST", "/cluster/mapping/pci", "id=gpu&map=node=pve2,path=0000:01:00.0,id=1234:5678&map=node=pve3,path=0000:01:00.0,id=1234:5678"))
	must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve3", VMID: 500, Running: true, Config: map[string]string{"hostpci0": "mapping=gpu"}}))
	r.env["TOKEN"] = r.Proxmox.AddToken("gpu@pve!test", append(operatorGrants(t, 9), proxmoxtest.Grant{Path: "/mapping", Privileges: []string{"Mapping.Use"}})...)
	r.file.Spec.Pools = append(r.file.Spec.Pools, spec.Pool{
		Name: "gpu", Count: 2, Talos: spec.NodeTalos{Extensions: []string{"siderolabs/i915"}, KernelArgs: []string{"pcie_aspm=off"}},
		Machine: spec.Machine{VM: spec.VM{ResourcePool: "gpus", Options: map[string]string{"hostpci0": "mapping=gpu"}}},
	})
	_ = r.refuses(t, "there is room for 1 of the 2 nodes of gpu")
	r.pool("gpu").Count = 1
	plan, _ := r.apply(t)
	same(t, "the steps after the download", []string{"create node lab-gpu-1"}, headlines(plan.Steps[1:]))
	vm := r.vm(t, "lab-gpu-1")
	same(t, "host and pool", "pve2 gpus", vm.Host+" "+vm.Pool)
	contains(t, strings.Join(r.booted(t, "lab-gpu-1").KernelArgs, " "), "pcie_aspm=off")
	must(t, r.Proxmox.RemoveGuest(500))
}

func runCanary(t *testing.T, r *rig) {
	r.pool("gpu").Overrides = []spec.Override{{Index: 1, CPU: 6, Talos: spec.NodeTalos{Version: "v1.13.9"}}}
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-gpu-1 (reboots)"}, headlines(plan.Steps))
	same(t, "upgrades", []string{"lab-gpu-1"}, r.did(talostest.Upgraded))
	same(t, "version and CPUs", "v1.13.9 6", r.booted(t, "lab-gpu-1").Version+" "+r.vm(t, "lab-gpu-1").Config["cores"])

	r.file.Spec.Talos.Version, r.pool("gpu").Overrides[0].Talos.Version = "v1.13.9", ""
	same(t, "steps", []string{"update node lab-cp-1 (reboots)", "update node lab-worker-1 (reboots)", "update addon talos-manifests"}, headlines(r.plan(t).Steps))
	r.file.Spec.Talos.Version = sandbox.TalosVersion
	_ = r.refuses(t, "is a downgrade from v1.13.9")
	r.pool("gpu").Overrides[0].Talos.Version = "v1.13.9"
}

func moveToPool(t *testing.T, r *rig) {
	r.pool("worker").VM.ResourcePool = "apps"
	_ = r.refuses(t, "pveum pool add apps")
	must(t, r.Proxmox.Call("POST", "/pools", "poolid=apps"))
	_ = r.refuses(t, "lacks Pool.Allocate on /pool/apps")
	r.env["TOKEN"] = r.Proxmox.AddToken("pools@pve!test", append(operatorGrants(t, 9), proxmoxtest.Grant{Path: "/pool", Privileges: []string{"Pool.Allocate", "Pool.Audit"}})...)
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-worker-1"}, headlines(plan.Steps))
	same(t, "pool", "apps", r.vm(t, "lab-worker-1").Pool)
	r.checkRequests(t, 9)
}

func deliverSecrets(t *testing.T, r *rig) {
	key := sopstest.Recipient(t)
	r.file.Spec.Variables = map[string]spec.Variable{"SITE": {SecretSource: spec.SecretSource{Env: "SITE"}}}
	r.file.Spec.Kubernetes.InlineManifests = []spec.Manifest{{Name: "site", File: "site.yaml"}}
	r.pool("worker").Patches = []spec.Patch{{File: "patch.yaml"}, {YAML: "machine: {nodeAnnotations: {site: 'in ${SITE}'}}"}}
	for _, round := range []string{"first", "second"} {
		r.env["SITE"] = "hunter2-" + round
		sopstest.Write(t, key, filepath.Join(r.dir, "patch.yaml"), "machine: {nodeAnnotations: {rack: hunter3-"+round+"}}")
		sopstest.Write(t, key, filepath.Join(r.dir, "site.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {a: hunter4-"+round+", b: '${SITE}'}}")
		plan, result := r.apply(t)
		shown, err := json.Marshal([]any{plan, result, r.Proxmox.Guests()})
		must(t, err)
		if contains(t, string(shown), "machine.nodeAnnotations.site", "machine.nodeAnnotations.rack"); strings.Contains(string(shown), "hunter") {
			t.Errorf("a secret is shown: %s", shown)
		}
	}
	object, err := r.kube().Client.CoreV1().ConfigMaps("default").Get(t.Context(), "site", metav1.GetOptions{})
	must(t, err)
	same(t, "the manifest", map[string]string{"a": "hunter4-second", "b": "hunter2-second"}, object.Data)
	same(t, "the patches", "map[rack:hunter3-second site:in hunter2-second]", fmt.Sprint(r.booted(t, "lab-worker-1").Config.Machine().NodeAnnotations()))

	r.pool("worker").Patches = []spec.Patch{{YAML: "machine: {kubelet: {nodeIP: {validSubnets: ['${SITE}']}}}"}}
	if err := r.refuses(t, "(hidden)"); strings.Contains(err.Error(), "hunter") {
		t.Errorf("a secret is shown: %v", err)
	}
	ignored, err := os.ReadFile(filepath.Join(r.dir, ".gitignore"))
	must(t, err)
	same(t, "git ignores the encrypted bundle", false, strings.Contains(string(ignored), "lab.secrets.yaml"))
}

func TestANewBundleIsEncryptedIfItsNameSaysSo(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{ControlPlanes: 1, Workers: -1})
	r.file.Spec.Secrets.File = "talsecret.sops.yaml"
	path := filepath.Join(r.dir, r.file.Spec.Secrets.File)
	rule := func(more string) {
		must(t, os.WriteFile(filepath.Join(r.dir, ".sops.yaml"), fmt.Appendf(nil, "creation_rules: [{path_regex: '^talsecret', age: %s, %s}]", sopstest.Recipient(t), more), 0o600))
	}
	rule("encrypted_regex: ^(data|stringData)$")
	wantError(t, r.bootstrap(t.Context()), "would leave the field id of", "unencrypted")
	same(t, "there is a file", false, exists(path))
	same(t, "writes", nil, r.writes())

	rule("")
	must(t, r.bootstrap(t.Context()))
	contains(t, string(spec.Lookup{}.Ciphertext(path)), "key: ENC[")
	_, err := r.open(t).Kubeconfig()
	must(t, err)
}
