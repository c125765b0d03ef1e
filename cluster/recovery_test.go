package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestUpgradingAndRecovering(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, sandbox.FileOptions{Workers: 1, Static: true}).withSecrets(t)
	r.file.Spec.Talos.Version, r.file.Spec.Kubernetes.Version = "v1.11.6", "1.32.9"
	live(t, r,
		chapter{"unsupported jumps are refused", refuseJumps},
		chapter{"edits that the network would not survive are refused", refuseRenumbering},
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

func refuseJumps(t *testing.T, r *rig) {
	talos, kubernetes := &r.file.Spec.Talos.Version, &r.file.Spec.Kubernetes.Version
	*talos, *kubernetes = "v1.13.9", "1.34.3"
	_ = r.refuses(t, "spec.talos.version", "1.12", "spec.kubernetes.version", "1.33")
	_, err := r.open(t).PlanReplace(t.Context(), "lab-cp-3")
	wantError(t, err, "spec.talos.version", "1.12")
	*talos, *kubernetes = "v1.11.6", "1.32.9"
}

func refuseRenumbering(t *testing.T, r *rig) {
	defer func(before spec.Kubernetes) { r.file.Spec.Kubernetes = before }(r.file.Spec.Kubernetes)
	k := &r.file.Spec.Kubernetes
	k.Endpoint.Host = "k8s.example.com"
	contains(t, strings.Join(r.plan(t).Warnings, "\n"), "service account tokens")
	k.DNSDomain = "lab.local"
	k.PodSubnets, k.ServiceSubnets = []string{"10.244.0.0/16", "fd00:244::/56"}, []string{"10.96.0.0/12", "fd00:96::/112"}
	_ = r.refuses(t, "podSubnets: must stay [10.244.0.0/16]", "serviceSubnets: must stay [10.96.0.0/12]", "dnsDomain: must stay cluster.local")

	addresses := &r.pool("cp").Networks[0].Addresses[0]
	defer func(before string) { *addresses = before }(*addresses)
	_, rest, _ := strings.Cut(*addresses, "-")
	second := r.status(t).Nodes[1].Address.String()
	*addresses, k.PodSubnets[0] = second+"-"+rest, "10.245.0.0/16"
	_ = r.refuses(t, "lab-cp-1 would take the address "+second+", which lab-cp-2 still has", "spec.kubernetes.podSubnets: must stay [10.244.0.0/16]")
}

func breakAPIServer(t *testing.T, r *rig) {
	r.pool("cp").Patches = []spec.Patch{{YAML: "cluster: {apiServer: {extraArgs: {broken: 'true'}}}"}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// Long enough for a roll that did not wait to have reached the next node.
	_, result, err := r.try(ctx, (*cluster.Cluster).Plan, func(e progress.Event) {
		if e.Step == cluster.StepHealth {
			time.AfterFunc(2*time.Second, cancel)
		}
	})
	wantError(t, err, "the roll stopped at lab-cp-1")
	same(t, "unfinished", []string{"update node lab-cp-1"}, headlines(result.Unfinished))
	same(t, "configs applied", []string{"lab-cp-1"}, r.did(talostest.Applied))

	r.pool("cp").Patches = nil
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-cp-1"}, headlines(plan.Steps))
	same(t, "called a change by hand", false, field(t, plan, "lab-cp-1", "cluster.apiServer").Drift)
}

func upgrade(t *testing.T, r *rig) {
	r.file.Spec.Talos.Version, r.file.Spec.Kubernetes.Version = "v1.12.6", "1.33.5"
	var order []string
	r.onEvent = func(e progress.Event) {
		if what, ok := strings.CutPrefix(e.Message, "upgrading "); ok && e.Subject != "kubernetes" {
			order = append(order, strings.Fields(what)[0])
		} else if e.Step == cluster.StepBackUp {
			order = append(order, "backup")
		}
	}
	_, result := r.apply(t)
	r.onEvent = nil

	checkBackup(t, result)
	r.checkQuorumKept(t)
	contains(t, r.coreDNS(t).Spec.Containers[0].Image, ":v1.13.2")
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

	late := r.open(t)
	stale, err := late.PlanReplace(t.Context(), "lab-cp-1")
	must(t, err)
	plan, result := r.carryOut(t, replacing("lab-cp-1"))
	if _, err := late.Apply(t.Context(), stale); !errors.Is(err, cluster.ErrStalePlan) {
		t.Errorf("a plan to replace the old VM gives %v", err)
	}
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
		if e.Step == cluster.StepDelete {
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
	// The backup is taken during a volume's restore and another's move, which then end.
	must(t, r.kube().Apply(ctx, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: stopped, namespace: default}, spec: {replicas: 0, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: "app:1"}]}}}}
---
{apiVersion: kubepve.dev/v1alpha1, kind: Restore, metadata: {name: data, namespace: default, labels: {kubepve.dev/fence: "true"}},
  spec: {format: 1, id: a, operation: Restore, request: --latest, snapshot: s, claims: [default/data], phase: Stopping, epoch: 1, holder: h,
    owners: [{apiVersion: apps/v1, kind: Deployment, name: stopped, replicas: 1}]}}
---
{apiVersion: kubepve.dev/v1alpha1, kind: Restore, metadata: {name: moving, namespace: default},
  spec: {format: 2, id: b, operation: Move, claims: [default/moving], phase: Preparing, epoch: 1, holder: h, target: {host: pve2}}}`))
	dropJournal := func(claim string) {
		must(t, r.kube().Client.CoreV1().RESTClient().Delete().AbsPath("/apis/kubepve.dev/v1alpha1/namespaces/default/restores", claim).Do(ctx).Error())
	}
	backup, err := r.open(t).BackUpEtcd(ctx, cluster.BackupOptions{})
	must(t, err)
	same(t, "the backups are ignored", true, exists(filepath.Join(filepath.Dir(backup.Path), ".gitignore")))
	_, err = r.open(t).PlanEtcdRestore(ctx, backup.Path)
	wantError(t, err, "default/data has an unfinished restore")
	dropJournal("data")
	dropJournal("moving")
	must(t, r.kube().Apply(ctx, "{apiVersion: v1, kind: ConfigMap, metadata: {name: later, namespace: default}}"))
	r.kill(t, "lab-cp-1")
	// Its VMID passes to a stranger, whom the Node in the backup still names.
	gone := r.vm(t, "lab-cp-2")
	must(t, r.Proxmox.RemoveGuest(gone.VMID))
	must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: gone.Host, VMID: gone.VMID}))
	defer func() { must(t, r.Proxmox.RemoveGuest(gone.VMID)) }()
	_, err = r.open(t).PlanReplace(ctx, "lab-cp-1")
	wantError(t, err, "etcd restore")

	whole, err := os.ReadFile(backup.Path)
	must(t, err)
	must(t, os.WriteFile(backup.Path+".cut", whole[:len(whole)/2], 0o600))
	_, err = r.open(t).PlanEtcdRestore(ctx, backup.Path+".cut")
	wantError(t, err, backup.Path+".cut")

	other := r.another(t, sandbox.FileOptions{})
	otherSecrets, err := talos.GenerateSecrets(sandbox.TalosVersion)
	must(t, errors.Join(err, otherSecrets.Save(other.secretsPath())))
	_, err = other.open(t).PlanEtcdRestore(ctx, backup.Path)
	same(t, "another cluster refuses it", true, errors.Is(err, talos.ErrForeignSnapshot))

	writes := r.writes()
	_, _, err = r.try(ctx, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		defer func() { must(t, os.Rename(backup.Path+".cut", backup.Path)) }()
		return c.PlanEtcdRestore(ctx, backup.Path)
	}, nil)
	same(t, "a backup that changed during the question is stale", true, errors.Is(err, cluster.ErrStalePlan))
	same(t, "writes", writes, r.writes())

	must(t, os.WriteFile(backup.Path, whole, 0o600))
	r.onEvent = func(progress.Event) { _ = os.Truncate(backup.Path, 0) }
	plan, _ := r.carryOut(t, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		return c.PlanEtcdRestore(ctx, backup.Path)
	})
	r.onEvent = nil
	unfinished, err := snapshot.Unfinished(ctx, r.kube().Config)
	must(t, err)
	if len(unfinished) != 1 || unfinished[0].Claim != "moving" {
		t.Fatalf("only the move's journal, which knows of its other disk, is to stay: %+v", unfinished)
	}
	dropJournal("moving")
	stopped, err := r.kube().Client.AppsV1().Deployments("default").Get(ctx, "stopped", metav1.GetOptions{})
	must(t, err)
	same(t, "replicas that the journal recorded", 1, *stopped.Spec.Replicas)
	must(t, r.kube().Client.AppsV1().Deployments("default").Delete(ctx, "stopped", metav1.DeleteOptions{}))
	same(t, "steps", []string{"replace node lab-cp-1", "create node lab-cp-2", "update node lab-cp-3 (reboots)", "replace etcd restore"}, headlines(plan.Steps))
	same(t, "provider ID", fmt.Sprint("proxmox://sandbox/", r.vm(t, "lab-cp-2").VMID), r.node(t, "lab-cp-2").Spec.ProviderID)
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
