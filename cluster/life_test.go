package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/sandbox"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos/talostest"
)

// chapter is one event in a cluster's life. It starts from where the last one ended.
type chapter struct {
	name string
	run  func(*testing.T, *rig)
}

// live brings a cluster up with a database on lab-worker-1, and then plays
// the chapters. None of them may lose the database's bytes.
func live(t *testing.T, r *rig, chapters ...chapter) {
	r.apply(t)
	_, err := r.kube().Run(t.Context(), sandbox.Workload{Namespace: "default", Name: "db", Node: "lab-worker-1"})
	must(t, err)
	precious := []byte("the only copy")
	must(t, r.kube().Write(t.Context(), "default", "db", precious))

	for _, c := range chapters {
		r.Talos.ResetHistory()
		passed := t.Run(c.name, func(t *testing.T) {
			c.run(t, r)
			r.awaitHealthy(t)
			must(t, r.kube().WaitReady(t.Context(), "default", "db"))
			got, err := r.kube().Read(t.Context(), "default", "db", len(precious))
			if err != nil || !bytes.Equal(got, precious) {
				t.Fatalf("the volume holds %q (%v)", got, err)
			}
		})
		if !passed {
			t.FailNow()
		}
	}

	t.Run("destroy keeps and lists the volume", func(t *testing.T) {
		volume, err := r.kube().Volume(t.Context(), "default", "db")
		must(t, err)
		id := volume.Storage + ":" + volume.Name
		plan, _ := r.carryOut(t, destroying)
		same(t, "first thing kept", cluster.Kept{Kind: "volume", Name: id, Host: volume.Host, Claim: "default/db"}, plan.Kept[0])
		same(t, "volumes", []string{id}, r.Proxmox.Volumes(volume.Host, volume.Storage))
		tokens := slices.DeleteFunc(r.Proxmox.Tokens(), func(id string) bool { return !strings.HasPrefix(id, "kubepve") })
		same(t, "what is left", nil, slices.Concat(r.vmNames(), r.cidata(), tokens, r.Proxmox.Volumes(volume.Host, "local-lvm")))
		again, _ := r.carryOut(t, destroying)
		same(t, "steps of a second destroy", nil, again.Steps)
	})
}

func TestScalingAndChanging(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{Version: 8}, sandbox.FileOptions{Workers: 1}).withSecrets(t)
	live(t, r,
		chapter{"growing touches no other node", grow},
		chapter{"labels, taints, tags and disks need no reboot", changeLive},
		chapter{"drift is shown and mended", mendDrift},
		chapter{"memory and config share one reboot, one control plane at a time", changeWithReboot},
		chapter{"a shrink that would strand a volume is refused", refuseStranding},
		chapter{"a shrink waits for a disruption budget", shrinkUnderBudget},
		chapter{"an offline host is left alone", loseHost},
	)
	r.checkRequests(t, 8)
}

func TestUpgradingAndRecovering(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, sandbox.FileOptions{Workers: 1, Static: true}).withSecrets(t)
	r.file.Spec.Talos.Version, r.file.Spec.Kubernetes.Version = "v1.11.6", "1.32.9"
	live(t, r,
		chapter{"unsupported jumps are refused", refuseJumps},
		chapter{"the first unhealthy node stops the roll, and an edit mends it", breakAPIServer},
		chapter{"Talos and Kubernetes are upgraded in order, after a backup", upgrade},
		chapter{"a dead control plane is replaced", replaceDead},
		chapter{"a control plane deleted by hand is made again", deleteByHand},
		chapter{"a worker is replaced beside its volume", replaceWorker},
		chapter{"etcd is restored after quorum is lost", restoreEtcd},
		chapter{"control planes leave etcd, down to one", shrinkControlPlane},
	)
	r.checkRequests(t, 9)
}

func (r *rig) did(kind talostest.EventKind) []string { return r.Talos.History().Machines(kind) }

func (r *rig) checkQuorumKept(tb testing.TB) {
	tb.Helper()
	if history := r.Talos.History(); history.QuorumLost || history.MostControlPlanesDown > 1 {
		tb.Fatalf("quorum lost: %t; most control planes down at once: %d", history.QuorumLost, history.MostControlPlanesDown)
	}
}

func checkBackup(tb testing.TB, result *cluster.Result) {
	tb.Helper()
	info, err := os.Stat(result.Backup)
	must(tb, err)
	same(tb, "the backup's mode", os.FileMode(0o600), info.Mode().Perm())
}

func field(tb testing.TB, plan *cluster.Plan, name, path string) change.Field {
	tb.Helper()
	for _, step := range plan.Steps {
		for _, f := range step.Fields {
			if step.Name == name && strings.HasPrefix(f.Path, path) {
				return f
			}
		}
	}
	tb.Fatalf("no field %s of %s in %+v", path, name, plan.Steps)
	return change.Field{}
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
	r.apply(t)
	node = r.node(t, "lab-worker-2")
	if _, has := node.Labels["node-role.kubernetes.io/worker"]; has || len(node.Spec.Taints) > 0 {
		t.Errorf("the label or the taint stayed: %v %v", node.Labels, node.Spec.Taints)
	}
	workers.ExtraDisks = nil
	contains(t, strings.Join(r.plan(t).Warnings, "\n"), "lab-worker-1 keeps disk virtio1")
	contains(t, r.vm(t, "lab-worker-1").Config["virtio1"], "size=20G")
	same(t, "boots", nil, r.did(talostest.Booted))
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
	for _, step := range r.plan(t).Steps {
		same(t, step.Name+" reboots", true, step.Reboots)
	}
	must(t, r.applyUntil(t.Context(), "lab-cp-2: starting"))

	down, most := 0, 0
	r.onEvent = func(e progress.Event) {
		if strings.Contains(e.Subject, "worker") && e.Message == "draining" {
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
}

func refuseStranding(t *testing.T, r *rig) {
	workers := r.pool("worker")
	workers.Count, workers.Skip = 2, []int{1}
	_ = r.refuses(t, "host "+r.vm(t, "lab-worker-1").Host+" would have no node left", "default/db")
	workers.Count, workers.Skip = 3, nil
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
	must(t, r.applyUntil(ctx, "default/cache"))
	same(t, "the VM runs", true, r.vm(t, "lab-worker-3").Running)
	same(t, "it is cordoned", false, r.node(t, "lab-worker-3").Spec.Unschedulable)

	must(t, client.PolicyV1().PodDisruptionBudgets("default").Delete(ctx, "cache", metav1.DeleteOptions{}))
	plan, _ := r.apply(t)
	same(t, "steps", []string{"delete node lab-worker-3"}, headlines(plan.Steps))
	same(t, "Nodes", r.vmNames(), r.nodeNames(t))
	same(t, "cidata ISOs", 5, len(r.cidata()))
}

func loseHost(t *testing.T, r *rig) {
	host := r.vm(t, "lab-cp-2").Host
	r.Proxmox.SetOnline(host, false)
	defer r.Proxmox.SetOnline(host, true)
	plan := r.plan(t)
	same(t, "steps", nil, plan.Steps)
	contains(t, strings.Join(plan.Warnings, "\n"), "lab-cp-2 is left as it is, because its host "+host+" is offline")
	_, err := r.open(t).PlanReplace(t.Context(), "lab-cp-2")
	wantError(t, err, "cannot be replaced while its host")
}

func refuseJumps(t *testing.T, r *rig) {
	talos, kubernetes := &r.file.Spec.Talos.Version, &r.file.Spec.Kubernetes.Version
	*talos, *kubernetes = "v1.13.9", "1.34.3"
	_ = r.refuses(t, "spec.talos.version", "1.12", "spec.kubernetes.version", "1.33")
	*talos, *kubernetes = "v1.11.6", "1.32.9"
}

func breakAPIServer(t *testing.T, r *rig) {
	r.pool("cp").Patches = []spec.Patch{{YAML: "cluster: {apiServer: {extraArgs: {broken: 'true'}}}"}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// Long enough for a roll that did not wait to have reached the next node.
	_, result, err := r.try(ctx, (*cluster.Cluster).Plan, func(e progress.Event) {
		if e.Message == "waiting for it to be healthy" {
			time.AfterFunc(2*time.Second, cancel)
		}
	})
	wantError(t, err, "the roll stopped at lab-cp-1")
	same(t, "unfinished", []string{"update node lab-cp-1"}, headlines(result.Unfinished))
	same(t, "configs applied", []string{"lab-cp-1"}, r.did(talostest.Applied))

	r.pool("cp").Patches = nil
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-cp-1"}, headlines(plan.Steps))
}

func upgrade(t *testing.T, r *rig) {
	r.file.Spec.Talos.Version, r.file.Spec.Kubernetes.Version = "v1.12.6", "1.33.5"
	var order []string
	r.onEvent = func(e progress.Event) {
		if what, ok := strings.CutPrefix(e.Message, "upgrading "); ok && e.Subject != "kubernetes" {
			order = append(order, strings.Fields(what)[0])
		} else if strings.HasPrefix(e.Message, "backed up") {
			order = append(order, "backup")
		}
	}
	_, result := r.apply(t)
	r.onEvent = nil

	checkBackup(t, result)
	r.checkQuorumKept(t)
	same(t, "order", []string{"backup", "Talos", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"},
		slices.DeleteFunc(slices.Compact(order), func(part string) bool { return part == "kube-proxy" }))
	same(t, "Talos upgrades", []string{"lab-cp-1", "lab-cp-2", "lab-cp-3", "lab-worker-1"}, r.did(talostest.Upgraded))
	for _, n := range r.status(t).Nodes {
		same(t, n.Name, "v1.12.6 v1.33.5", n.Talos+" "+n.Kubernetes)
		same(t, n.Name+"'s platform", "nocloud", r.Machine(n.VMID).Info().Platform)
	}
}

// kill leaves a VM running with nothing in it that will ever answer.
func (r *rig) kill(tb testing.TB, name string) {
	tb.Helper()
	vmid := r.vm(tb, name).VMID
	r.Machine(vmid).SetFaults(talostest.Faults{NoBoot: true})
	must(tb, r.Proxmox.SetPower(vmid, false))
	must(tb, r.Proxmox.SetPower(vmid, true))
	r.file.Spec.Timeouts.Shutdown = spec.Duration(time.Second)
}

func replaceDead(t *testing.T, r *rig) {
	old := r.vm(t, "lab-cp-1")
	r.kill(t, "lab-cp-1")
	_, err := r.open(t).PlanReplace(t.Context(), "lab-cp-2")
	wantError(t, err, "only 1 of etcd's 2 members would be healthy")

	plan, result := r.carryOut(t, replacing("lab-cp-1"))
	same(t, "steps", []string{"create image talos@pve1", "replace node lab-cp-1"}, headlines(plan.Steps))
	checkBackup(t, result)
	r.checkQuorumKept(t)
	same(t, "bootstraps", 0, r.Talos.History().Bootstraps)
	made := r.vm(t, "lab-cp-1")
	same(t, "host", old.Host, made.Host)
	if made.Config["smbios1"] == old.Config["smbios1"] {
		t.Error("it is the same VM")
	}
}

func deleteByHand(t *testing.T, r *rig) {
	must(t, r.Proxmox.RemoveGuest(r.vm(t, "lab-cp-2").VMID))
	r.apply(t)
	r.checkQuorumKept(t)
	same(t, "left etcd", []string{"lab-cp-2"}, r.did(talostest.LeftEtcd))
	same(t, "cidata ISOs", 4, len(r.cidata()))
}

func replaceWorker(t *testing.T, r *rig) {
	host := r.vm(t, "lab-worker-1").Host
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, _, err := r.try(ctx, replacing("lab-worker-1"), func(e progress.Event) {
		if strings.HasPrefix(e.Message, "deleting") {
			same(t, "the claim's slot as the VM is deleted", "", r.vm(t, "lab-worker-1").Config["scsi1"])
			cancel()
		}
	})
	wantError(t, err, "canceled")
	plan, _ := r.apply(t)
	contains(t, plan.Steps[len(plan.Steps)-1].Summary, "its removal was cut short")
	same(t, "host", host, r.vm(t, "lab-worker-1").Host)
}

func restoreEtcd(t *testing.T, r *rig) {
	ctx := t.Context()
	must(t, r.kube().WaitReady(ctx, "default", "db"))
	backup, err := r.open(t).BackUpEtcd(ctx, cluster.BackupOptions{})
	must(t, err)
	must(t, r.kube().Apply(ctx, "{apiVersion: v1, kind: ConfigMap, metadata: {name: later, namespace: default}}"))
	r.kill(t, "lab-cp-1")
	must(t, r.Proxmox.RemoveGuest(r.vm(t, "lab-cp-2").VMID))
	_, err = r.open(t).PlanReplace(ctx, "lab-cp-1")
	wantError(t, err, "etcd restore")

	whole, err := os.ReadFile(backup.Path)
	must(t, err)
	must(t, os.WriteFile(backup.Path+".cut", whole[:len(whole)/2], 0o600))
	_, err = r.open(t).PlanEtcdRestore(ctx, backup.Path+".cut")
	wantError(t, err, backup.Path+".cut")

	plan, _ := r.carryOut(t, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) { //nolint:revive // a planFunc
		return c.PlanEtcdRestore(ctx, backup.Path)
	})
	same(t, "steps", []string{"replace node lab-cp-1", "create node lab-cp-2", "update node lab-cp-3 (reboots)", "replace etcd restore"}, headlines(plan.Steps))
	r.apply(t)
	if _, err := r.kube().Client.CoreV1().ConfigMaps("default").Get(ctx, "later", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("what was made after the backup: %v", err)
	}
}

func shrinkControlPlane(t *testing.T, r *rig) {
	r.pool("cp").Count = 1
	_, result := r.apply(t)
	checkBackup(t, result)
	r.checkQuorumKept(t)
	same(t, "left etcd", []string{"lab-cp-3", "lab-cp-2"}, r.did(talostest.LeftEtcd))
	same(t, "Nodes", []string{"lab-cp-1", "lab-worker-1"}, r.nodeNames(t))
	_, err := r.open(t).PlanReplace(t.Context(), "lab-cp-1")
	wantError(t, err, "etcd's data would go with lab-cp-1")
}
