package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestScalingAndChanging(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{Version: 8}, sandbox.FileOptions{Workers: 1}).withSecrets(t)
	live(t, r,
		chapter{"growing touches no other node", grow},
		chapter{"labels, taints, tags and disks need no reboot", changeLive},
		chapter{"no extra disk is erased unless its node is named", eraseExtraDisks},
		chapter{"a VIP at which the API does not answer is a problem", misplaceVIP},
		chapter{"files that are edited after the plan are not applied", editAfterPlan},
		chapter{"drift is shown and mended", mendDrift},
		chapter{"memory and config share one reboot, one control plane at a time", changeWithReboot},
		chapter{"an option that Proxmox refuses disturbs no node", refuseOptions},
		chapter{"new pools join at the old Kubernetes, and are upgraded", renamePools},
		chapter{"a shrink that would strand a volume is refused", refuseStranding},
		chapter{"a shrink waits for a disruption budget", shrinkUnderBudget},
		chapter{"a worker that a config breaks keeps stopping the roll", breakWorker},
		chapter{"a node whose Node was deleted registers again", deleteNodeByHand},
		chapter{"a worker deleted by hand gets its volume back", deleteWorkerByHand},
		chapter{"runs take turns by the Lease", shareLease},
		chapter{"an offline host is left alone", loseHost},
		chapter{"a dead worker goes before a roll is resumed", removeDeadBesideCordoned},
	)
	r.checkRequests(t, 8)
}

func grow(t *testing.T, r *rig) {
	before := r.Proxmox.Guests()
	r.pool("worker").Count = 3
	plan, _ := r.apply(t)
	same(t, "steps", []string{"create node lab-worker-2", "create node lab-worker-3"}, headlines(plan.Steps))
	same(t, "the other VMs", before, r.Proxmox.Guests()[:len(before)])
	for _, event := range r.Talos.History().Events {
		if event.Machine != "lab-worker-2" && event.Machine != "lab-worker-3" {
			t.Errorf("%s was %s", event.Machine, event.Kind)
		}
	}
	guest := r.vm(t, "lab-worker-3")
	same(t, "provider ID", fmt.Sprint("proxmox://sandbox/", guest.VMID), r.node(t, "lab-worker-3").Spec.ProviderID)
}

func changeLive(t *testing.T, r *rig) {
	workers := r.pool("worker")
	workers.Labels = map[string]string{"node-role.kubernetes.io/worker": ""}
	workers.Tags = []string{"storage"}
	workers.ExtraDisks = []spec.Disk{{Storage: "local-lvm", Size: 10 * spec.GiB}}
	workers.Overrides = []spec.Override{{Index: 2, Taints: []spec.Taint{{Key: "gpu", Value: "yes"}}}}
	workers.Patches = []spec.Patch{{YAML: "machine: {sysctls: {vm.swappiness: '10'}}"}}
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-worker-1", "update node lab-worker-2", "update node lab-worker-3"}, headlines(plan.Steps))
	contains(t, field(t, plan, "lab-worker-1", "machine.sysctls").To, "10")
	contains(t, r.vm(t, "lab-worker-1").Config["virtio1"], "size=10G")
	node := r.node(t, "lab-worker-2")
	same(t, "taints", []corev1.Taint{{Key: "gpu", Value: "yes", Effect: corev1.TaintEffectNoSchedule}}, node.Spec.Taints)
	if _, has := node.Labels["node-role.kubernetes.io/worker"]; !has {
		t.Error("the role label, which a kubelet may not set, is missing")
	}

	workers.Labels, workers.Overrides, workers.ExtraDisks[0].Size = nil, nil, 20*spec.GiB
	workers.ExtraDisks[0].Backup = new(false)
	r.apply(t)
	contains(t, r.vm(t, "lab-worker-1").Config["virtio1"], "backup=0")
	node = r.node(t, "lab-worker-2")
	if _, has := node.Labels["node-role.kubernetes.io/worker"]; has || len(node.Spec.Taints) > 0 {
		t.Errorf("the label or the taint stayed: %v %v", node.Labels, node.Spec.Taints)
	}
	workers.ExtraDisks = nil
	contains(t, strings.Join(r.plan(t).Warnings, "\n"), "lab-worker-1 keeps disk virtio1")
	contains(t, r.vm(t, "lab-worker-1").Config["virtio1"], "size=20G")
	same(t, "boots", nil, r.did(talostest.Booted))
}

func misplaceVIP(t *testing.T, r *rig) {
	vip, nodes := &r.file.Spec.Kubernetes.Endpoint.VIP, r.status(t).Nodes
	defer func(good string) { *vip = good }(*vip)
	*vip = nodes[len(nodes)-1].Address.String() // a worker's
	status := r.status(t)
	same(t, "healthy", false, status.Healthy)
	contains(t, strings.Join(status.Problems, "\n"), "does not answer at the VIP "+*vip)
}

func editAfterPlan(t *testing.T, r *rig) {
	write := func(value string) {
		must(t, os.WriteFile(filepath.Join(r.dir, "patch.yaml"), []byte("machine: {nodeAnnotations: {edit: "+value+"}}"), 0o600))
		must(t, os.WriteFile(filepath.Join(r.dir, "map.yaml"), []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: "+value+", namespace: default}}"), 0o600))
	}
	r.pool("worker").Patches = []spec.Patch{{File: "patch.yaml"}}
	r.file.Spec.Kubernetes.InlineManifests = []spec.Manifest{{Name: "map", File: "map.yaml"}}
	write("approved")
	r.carryOut(t, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		defer write("unseen")
		return c.Plan(ctx)
	})
	write("approved")
	same(t, "what differs from the approved files", nil, r.plan(t).Steps)
}

func mendDrift(t *testing.T, r *rig) {
	edited, stopped := r.vm(t, "lab-worker-2"), r.vm(t, "lab-worker-3")
	must(t, r.Proxmox.Configure(edited.VMID, map[string]string{"onboot": "0", "cpuunits": "50"}))
	must(t, r.Proxmox.SetPower(stopped.VMID, false))
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-worker-2", "update node lab-worker-3"}, headlines(plan.Steps))
	same(t, "field", change.Field{Path: "vm.onboot", From: "0", To: "1", Drift: true}, field(t, plan, "lab-worker-2", "vm.onboot"))
	same(t, "an option that is not ours", "50", r.vm(t, "lab-worker-2").Config["cpuunits"])
	same(t, "boots", []string{"lab-worker-3"}, r.did(talostest.Booted))
}

func changeWithReboot(t *testing.T, r *rig) {
	r.file.Spec.Defaults.Patches = []spec.Patch{{YAML: "machine: {env: {GREETING: hello}}"}}
	r.pool("cp").Memory = 6 * spec.GiB
	r.file.Spec.Rollout.MaxUnavailable = 2
	// A cordon of the user's own must outlast the roll, and so must a kill in the middle of it.
	node := r.node(t, "lab-worker-2")
	node.Spec.Unschedulable = true
	_, err := r.kube().Client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
	must(t, err)
	status := r.status(t)
	cordoned := status.Nodes[slices.IndexFunc(status.Nodes, func(n cluster.NodeStatus) bool { return n.Cordoned })]
	same(t, "status", []any{false, "lab-worker-2", true, "cordoned"}, []any{status.Healthy, cordoned.Name, cordoned.Ready, cordoned.Problem})
	for _, step := range r.plan(t).Steps {
		same(t, step.Name+" reboots", true, step.Reboots)
	}
	must(t, r.applyUntil(t.Context(), cluster.StepStart, "lab-cp-2"))

	down, most := 0, 0
	r.onEvent = func(e progress.Event) {
		if strings.Contains(e.Subject, "worker") && e.Step == cluster.StepDrain {
			down++
		} else if strings.Contains(e.Subject, "worker") && e.State == progress.Done {
			down--
		}
		most = max(most, down)
	}
	r.apply(t)
	r.onEvent = nil

	r.checkQuorumKept(t)
	same(t, "most workers out of service", 2, most)
	same(t, "boots", r.vmNames(), slices.Sorted(slices.Values(r.did(talostest.Booted))))
	guest := r.vm(t, "lab-cp-3")
	same(t, "memory in force", "6144", guest.Config["memory"])
	same(t, "pending changes", nil, guest.Pending)
	same(t, "cidata ISOs", 6, len(r.cidata()))
	for _, name := range r.nodeNames(t) {
		same(t, name+" is cordoned", name == "lab-worker-2", r.node(t, name).Spec.Unschedulable)
	}
	_, err = r.kube().Client.CoreV1().Nodes().Patch(t.Context(), "lab-worker-2", types.MergePatchType, []byte(`{"spec":{"unschedulable":false}}`), metav1.PatchOptions{})
	must(t, err)
}

func refuseOptions(t *testing.T, r *rig) {
	options := &r.pool("cp").VM.Options
	*options = map[string]string{"startup": "order=1"}
	_ = r.refuses(t, "lacks Sys.Modify on /", "startup")

	*options = map[string]string{"numa": "1"}
	r.Proxmox.Inject(proxmoxtest.Fault{When: func(request proxmoxtest.Request) bool { return request.Params.Has("numa") }, Status: 500, Message: "not on this host"})
	_, _, err := r.try(t.Context(), (*cluster.Cluster).Plan, nil)
	*options = nil
	wantError(t, err, "not on this host")
	same(t, "nodes that were switched off", nil, r.did(talostest.PoweredOff))
	same(t, "steps once the edit is undone", nil, r.plan(t).Steps)
}

func renamePools(t *testing.T, r *rig) {
	// From here on, the extra disks may go.
	r.eraseDisks = []string{"lab-worker-1", "lab-worker-2", "lab-worker-3"}
	defer func(before spec.ClusterSpec) { r.file.Spec = before }(r.file.Spec)
	s := &r.file.Spec
	s.Pools = slices.Clone(s.Pools)
	s.Pools[0].Name, s.Pools[1].Name, s.Kubernetes.Version = "boss", "hand", "1.35.0"
	same(t, "the API server's upgrade", change.Field{Path: "kube-apiserver", From: "1.34.3", To: "1.35.0"}, field(t, r.plan(t), "kubernetes", "kube-apiserver"))

	s.Talos.Version, s.Kubernetes.Version = "v1.11.6", "1.33.5"
	_ = r.refuses(t, "spec.talos.version", "spec.kubernetes.version", "downgrade")
}

func refuseStranding(t *testing.T, r *rig) {
	workers := r.pool("worker")
	workers.Count, workers.Skip = 2, []int{1}
	host := r.vm(t, "lab-worker-1").Host
	_ = r.refuses(t, "host "+host+" would have no node left", "default/db")

	spare := spec.Pool{Name: "spare", Count: 1}
	spare.Placement.Hosts = []string{host}
	r.file.Spec.Pools = append(r.file.Spec.Pools, spare)
	contains(t, strings.Join(headlines(r.plan(t).Steps), "\n"), "delete node lab-worker-1")
	r.pool("spare").Taints = []spec.Taint{{Key: "gpu"}}
	_ = r.refuses(t, "host "+host+" would have no node left", "default/db")

	r.file.Spec.Pools = r.file.Spec.Pools[:2]
	r.pool("worker").Count, r.pool("worker").Skip = 3, nil
}

const budget = `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: cache, namespace: default}
spec: {minAvailable: 1, selector: {matchLabels: {app: cache}}}`

func shrinkUnderBudget(t *testing.T, r *rig) {
	ctx, client := t.Context(), r.kube().Client
	must(t, r.kube().Apply(ctx, budget+`
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache, namespace: default}
spec:
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec: {nodeSelector: {kubernetes.io/hostname: lab-worker-3}, containers: [{name: cache, image: cache}]}`))
	eventually(t, "the budget to cover the pod", func(ctx context.Context) error {
		pdb, err := client.PolicyV1().PodDisruptionBudgets("default").Get(ctx, "cache", metav1.GetOptions{})
		if err == nil && pdb.Status.CurrentHealthy != 1 {
			err = errors.New("it does not")
		}
		return err
	})
	r.pool("worker").Count = 2
	must(t, r.applyUntil(ctx, cluster.StepDrainBlocked, ""))
	same(t, "the VM runs", true, r.vm(t, "lab-worker-3").Running)
	same(t, "it is cordoned", false, r.node(t, "lab-worker-3").Spec.Unschedulable)

	must(t, client.PolicyV1().PodDisruptionBudgets("default").Delete(ctx, "cache", metav1.DeleteOptions{}))
	// A node that a killed run left cordoned may be the only place for the pods to go.
	r.leaveCordoned(t, "lab-worker-1")
	_, result := r.apply(t)
	same(t, "steps, as they were done", []string{"update node lab-worker-1", "delete node lab-worker-3"}, headlines(result.Done))
	same(t, "Nodes", r.vmNames(), r.nodeNames(t))
	same(t, "cidata ISOs", 5, len(r.cidata()))
}

func breakWorker(t *testing.T, r *rig) {
	r.file.Spec.Rollout.MaxUnavailable = 1
	r.pool("worker").Patches = []spec.Patch{{YAML: "machine: {sysctls: {vm.swappiness: '20'}}"}}
	broken := r.Machine(r.vm(t, "lab-worker-1").VMID)
	r.Talos.SetIntercept(func(call talostest.Request) talostest.Fault {
		if call.Write && call.Machine == broken {
			broken.SetServiceHealth("kubelet", false)
		}
		return talostest.Fault{}
	})
	// On the second run its config is the file's, and it is still not healthy.
	for range 2 {
		must(t, r.applyUntil(t.Context(), cluster.StepHealth, "lab-worker-1"))
		same(t, "configs applied", []string{"lab-worker-1"}, r.did(talostest.Applied))
	}
	r.Talos.SetIntercept(nil)
	broken.SetServiceHealth("kubelet", true)
	r.apply(t)
}

func deleteNodeByHand(t *testing.T, r *rig) {
	must(t, r.kube().Client.CoreV1().Nodes().Delete(t.Context(), "lab-worker-2", metav1.DeleteOptions{}))
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-worker-2 (reboots)"}, headlines(plan.Steps))
}

func removeDeadBesideCordoned(t *testing.T, r *rig) {
	r.leaveCordoned(t, "lab-worker-1")
	must(t, r.Proxmox.SetPower(r.vm(t, "lab-worker-2").VMID, false))
	eventually(t, "its Node to be NotReady", func(context.Context) error {
		for _, condition := range r.node(t, "lab-worker-2").Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				return errors.New("it is Ready")
			}
		}
		return nil
	})
	r.pool("worker").Count = 1
	r.pool("worker").Memory += spec.GiB
	_, result := r.apply(t)
	same(t, "steps, as they were done", []string{"delete node lab-worker-2", "update node lab-worker-1 (reboots)"}, headlines(result.Done))
}

// leaveCordoned leaves a node as a run does that is killed while it drains.
func (r *rig) leaveCordoned(t *testing.T, name string) {
	_, err := r.kube().Client.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"kubepve.dev/was-unschedulable":"false"}},"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	must(t, err)
}

func deleteWorkerByHand(t *testing.T, r *rig) {
	must(t, r.Proxmox.RemoveGuest(r.vm(t, "lab-worker-1").VMID))
	r.apply(t)
	eventually(t, "the new VM to have the disk", func(context.Context) error {
		if r.vm(t, "lab-worker-1").Config["scsi1"] == "" {
			return errors.New("it has not")
		}
		return nil
	})
}

func shareLease(t *testing.T, r *rig) {
	r.pool("worker").Patches = []spec.Patch{{YAML: "machine: {sysctls: {vm.swappiness: '30'}}"}}
	leases := r.kube().Client.CoordinationV1().Leases("kube-system")
	_, _, err := r.try(t.Context(), (*cluster.Cluster).Plan, func(e progress.Event) {
		if e.State == progress.Done {
			_, err := leases.Patch(t.Context(), "kubepve", types.MergePatchType, []byte(`{"spec":{"holderIdentity":"laptop"}}`), metav1.PatchOptions{})
			if err != nil {
				t.Error(err)
			}
		}
	})
	wantError(t, err, "another run took over")
	same(t, "configs applied by the run that was taken over", []string{"lab-worker-1"}, r.did(talostest.Applied))

	// That holder never renews. Of two runs that wait for it, one does the rest.
	var waits atomic.Int32
	var applies errgroup.Group
	for range 2 {
		applies.Go(func() error {
			_, _, err := r.try(t.Context(), (*cluster.Cluster).Plan, func(e progress.Event) {
				if e.Step == cluster.StepLock && strings.Contains(e.Message, "laptop") {
					waits.Add(1)
				}
			})
			return err
		})
	}
	must(t, applies.Wait())
	same(t, "runs that waited", 2, waits.Load())
	same(t, "configs applied", []string{"lab-worker-1", "lab-worker-2"}, r.did(talostest.Applied))
}

func loseHost(t *testing.T, r *rig) {
	host := r.vm(t, "lab-cp-2").Host
	guest := r.vm(t, "lab-cp-2")
	// Without its tag, only its Node says whose VM that is.
	must(t, r.Proxmox.Configure(guest.VMID, map[string]string{"tags": ""}))
	defer func() { must(t, r.Proxmox.Configure(guest.VMID, map[string]string{"tags": guest.Config["tags"]})) }()
	r.Proxmox.SetOnline(host, false)
	defer r.Proxmox.SetOnline(host, true)
	plan := r.plan(t)
	same(t, "steps", nil, plan.Steps)
	contains(t, strings.Join(plan.Warnings, "\n"), "lab-cp-2 is left as it is, because its host "+host+" is offline")
	_, err := r.open(t).PlanReplace(t.Context(), "lab-cp-2")
	wantError(t, err, "cannot be replaced while its host")
}
