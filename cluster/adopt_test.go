package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

// imported starts a cluster that talosctl has made, and returns a rig for the file that Import writes.
func imported(t *testing.T) *rig {
	t.Helper()
	sb := sandbox.New(t, sandbox.Options{})
	r := &rig{Sandbox: sb, dir: t.TempDir(), env: map[string]string{"TOKEN": sb.Proxmox.AddToken(operatorID, operatorGrants(t, 9)...)}}
	_, path, err := sb.StartHandmade(t.Context(), sandbox.HandmadeOptions{ControlPlanes: 1, Workers: 1})
	must(t, err)
	// Terraform often gives every node the metadata of one.
	_, err = sb.Cluster(sandbox.HandmadeName).Client.CoreV1().Nodes().Patch(t.Context(), "talos-store", types.MergePatchType,
		[]byte(`{"spec":{"providerID":"proxmox://sandbox/801"}}`), metav1.PatchOptions{})
	must(t, err)
	talosconfig, err := os.ReadFile(path)
	must(t, err)
	result, err := cluster.Import(t.Context(), sb.Proxmox.Client(r.env["TOKEN"]), talosconfig, cluster.ImportOptions{CAFile: sb.CAFile, ChartRepository: sb.ChartsURL})
	must(t, err)
	_, err = result.Save(r.dir)
	must(t, err)
	text, err := os.ReadFile(filepath.Join(r.dir, "cluster.yaml"))
	must(t, err)
	r.parse(t, string(text))
	return r
}

func (r *rig) vmConfigs() map[int]map[string]string {
	configs := map[int]map[string]string{}
	for _, guest := range r.Proxmox.Guests() {
		configs[guest.VMID] = maps.Clone(guest.Config)
	}
	return configs
}

func TestAClusterThatTalosctlMadeIsAdoptedAndThenLivesAsAnyOther(t *testing.T) {
	t.Parallel()
	r := imported(t)
	before, events := r.vmConfigs(), len(r.Talos.History().Events)
	claims, err := r.kube().Run(t.Context(), sandbox.Workload{Namespace: "default", Name: "db", Node: "talos-worker-1"})
	must(t, err)
	must(t, r.kube().Write(t.Context(), "default", claims[0], []byte("orders")))
	before[811] = r.vmConfigs()[811]
	info := func(name string) talostest.Info { return r.Machine(r.vm(t, name).VMID).Info() }
	step := func(name string, do func(t *testing.T)) {
		if !t.Run(name, do) {
			t.FailNow()
		}
	}

	step("import writes nothing, and a plan makes no second cluster", func(t *testing.T) {
		same(t, "writes", nil, r.writes())
		_ = r.refuses(t, "has the MAC address of talos-cp-01 but not its marker", "adopt")
	})

	step("adopt goes on after a lost answer, and leaves nothing to do", func(t *testing.T) {
		r.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu/811/config", Times: 1, LoseReply: true})
		plan, _ := r.carryOut(t, (*cluster.Cluster).PlanAdopt)
		same(t, "steps", []string{"update node talos-cp-01", "update node talos-store", "update node talos-worker-1"}, headlines(plan.Steps))
		same(t, "warnings", 1, len(plan.Warnings))
		contains(t, plan.Warnings[0], "Node talos-store: its provider ID names VM 801, but it runs in VM 830")
		for vmid, config := range r.vmConfigs() {
			contains(t, config["description"], "Managed by Terraform.", "<!-- kubepve")
			same(t, "tags", "kubepve.shop;talos;terraform", config["tags"])
			config["description"], config["tags"] = before[vmid]["description"], before[vmid]["tags"]
			same(t, "other options", before[vmid], config)
		}
		same(t, "the next plan", nil, r.plan(t).Steps)
		r.awaitHealthy(t)
	})

	step("release leaves the VMs as they were, and no node has noticed", func(t *testing.T) {
		r.carryOut(t, (*cluster.Cluster).PlanRelease)
		same(t, "VMs", before, r.vmConfigs())
		r.carryOut(t, (*cluster.Cluster).PlanAdopt)
		same(t, "what happened to Talos", nil, r.Talos.History().Events[events:])
	})

	step("a host is drained and resumed, though its node would boot its ISO", func(t *testing.T) {
		must(t, r.Proxmox.Client("").UpdateVM(t.Context(), proxmox.VMRef{Host: "pve2", VMID: 830}, proxmox.UpdateOptions{Set: proxmox.VMOptions{"boot": "order=ide2;scsi0"}}))
		r.carryOut(t, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
			return c.PlanDrainHost(ctx, "pve2", cluster.DrainOptions{})
		})
		same(t, "running", false, r.vm(t, "talos-store").Running)
		_, err := r.open(t).PlanRelease(t.Context())
		wantError(t, err, "talos-store", "resume")
		plan, _ := r.carryOut(t, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
			return c.PlanResumeHost(ctx, "pve2")
		})
		contains(t, fmt.Sprint(plan.Steps[0].Fields), "vm.boot order=ide2;scsi0 order=scsi0;ide2")
		same(t, "the next plan", nil, r.plan(t).Steps)
	})

	step("a data disk is erased only if its node is named", func(t *testing.T) {
		for _, plan := range []planFunc{replacing("talos-store"), destroying} {
			_, err := plan(r.open(t), t.Context())
			if refusal, _ := errors.AsType[*cluster.EraseError](err); refusal == nil || !slices.Equal(refusal.Data, []string{"its disk local-lvm:vm-830-disk-1, which kubepve did not make"}) {
				t.Errorf("got %v", err)
			}
		}
		r.pool("store").Count = 0
		_ = r.refuses(t, "erases its extra disk local-lvm:vm-830-disk-1")
		r.eraseDisks = []string{"talos-store"}
		r.apply(t)
		r.eraseDisks = nil
	})

	step("one apply adds a worker, and rolls and upgrades the adopted nodes", func(t *testing.T) {
		r.pool("worker").Count, r.pool("worker").Memory = 2, 12*spec.GiB
		r.file.Spec.Talos.Version, r.file.Spec.Kubernetes.Version = "v1.13.9", "1.34.4"
		r.apply(t)
		for name, platform := range map[string]string{"talos-cp-01": "nocloud", "talos-worker-1": "metal", "talos-worker-2": "nocloud"} {
			same(t, name, []string{name, "v1.13.9", platform, "v1.34.4"}, []string{info(name).Hostname, info(name).Version, info(name).Platform, r.node(t, name).Status.NodeInfo.KubeletVersion})
			same(t, name+"'s sysctl", "262144", info(name).Config.Machine().Sysctls()["vm.max_map_count"])
		}
		same(t, "addresses", []string{r.Addr(81).String(), r.Addr(82).String()}, []string{info("talos-worker-1").Addresses[0].Addr().String(), info("talos-worker-2").Addresses[0].Addr().String()})
		worker := r.vm(t, "talos-worker-1").Config
		same(t, "the adopted VM", []string{"12288", "1", "2", before[811]["scsi0"], ""}, []string{worker["memory"], worker["agent"], worker["sockets"], worker["scsi0"], worker["virtio0"]})
		same(t, "its cloud-init drive", before[801]["ide2"], r.vm(t, "talos-cp-01").Config["ide2"])
	})

	step("a replaced node keeps its name, address, MAC and volume", func(t *testing.T) {
		r.carryOut(t, replacing("talos-worker-1"))
		same(t, "the next plan", nil, r.plan(t).Steps)
		config := r.vm(t, "talos-worker-1").Config
		if config["virtio0"] == "" || !strings.EqualFold(config["net0"], before[811]["net0"]) || strings.Contains(config["description"], "adopted") {
			t.Errorf("the new VM is %v", config)
		}
		same(t, "address", r.Addr(81).String(), info("talos-worker-1").Addresses[0].Addr().String())
		eventually(t, "the pod", func(ctx context.Context) error { return r.kube().WaitReady(ctx, "default", claims[0]) })
		data, err := r.kube().Read(t.Context(), "default", claims[0], 6)
		must(t, err)
		same(t, "data", "orders", string(data))
	})
}
