package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	hostshell "github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

func draining(host string) planFunc {
	return func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		return c.PlanDrainHost(ctx, host, cluster.DrainOptions{})
	}
}

func resuming(host string) planFunc {
	return func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		return c.PlanResumeHost(ctx, host)
	}
}

func rebooting(node string) planFunc {
	return func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) { return c.PlanReboot(ctx, node) }
}

// killAt ends a run at the first event of a step.
func (r *rig) killAt(t *testing.T, step progress.Step, makePlan planFunc) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, _, err := r.try(ctx, makePlan, func(e progress.Event) {
		if e.Step == step {
			cancel()
		}
	})
	if ctx.Err() == nil {
		t.Fatalf("the run never came to the step %s: %v", step, err)
	}
	r.Proxmox.Settle()
}

// off lists the VMs that neither run nor would start with their hosts.
func (r *rig) off() (names []string) {
	for _, guest := range r.Proxmox.Guests() {
		if !guest.Running && guest.Config["onboot"] != "1" {
			names = append(names, guest.Config["name"])
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestAHostIsPatchedSwitchedOffAndRetired(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := newRig(t, sandbox.Options{}, sandbox.FileOptions{Workers: 2}).withSecrets(t)
	r.apply(t)
	_, err := r.kube().Run(ctx, sandbox.Workload{Namespace: "default", Name: "db"})
	must(t, err)
	precious := []byte("the only copy")
	must(t, r.kube().Write(ctx, "default", "db", precious))
	pods, err := r.kube().Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
	must(t, err)
	worker := pods.Items[0].Spec.NodeName
	host, other := r.vm(t, worker).Host, ""
	var nodes []string
	for _, guest := range r.Proxmox.Guests() {
		if guest.Host == host {
			nodes = append(nodes, guest.Config["name"])
		} else {
			other = guest.Host
		}
	}
	slices.Sort(nodes)
	must(t, r.Proxmox.Call("POST", "/cluster/ha/resources", fmt.Sprint("sid=vm:", r.vm(t, worker).VMID)))
	unharmed := func() {
		t.Helper()
		must(t, r.kube().WaitReady(ctx, "default", "db"))
		got, err := r.kube().Read(ctx, "default", "db", len(precious))
		must(t, err)
		same(t, "the volume", precious, got)
	}
	r.Talos.ResetHistory()

	t.Log("a budget that allows nothing is told of, and its drain leaves the host in service")
	must(t, r.kube().Apply(ctx, "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db, namespace: default}, spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}}"))
	r.pool("worker").Memory += spec.GiB
	contains(t, strings.Join(r.plan(t).Warnings, "\n"), "PodDisruptionBudget default/db allows no disruption, so the drain of "+worker)
	r.pool("worker").Memory -= spec.GiB
	r.killAt(t, cluster.StepDrainBlocked, draining(host))
	same(t, "steps after a drain that was given up", nil, r.plan(t).Steps)
	must(t, r.kube().Client.PolicyV1().PodDisruptionBudgets("default").Delete(ctx, "db", metav1.DeleteOptions{}))

	t.Log("drained, it is left alone, also while it reboots")
	plan, err := draining(host)(r.open(t), ctx)
	must(t, err)
	contains(t, plan.Steps[0].Summary+plan.Steps[1].Summary, "etcd keeps its quorum, with 2 of 3", "pod default/db-")
	r.killAt(t, cluster.StepStop, draining(host))
	r.carryOut(t, draining(host))
	same(t, "VMs that are off", nodes, r.off())
	for _, online := range []bool{false, true} {
		r.Proxmox.SetOnline(host, online)
		same(t, "steps during maintenance", nil, r.plan(t).Steps)
		r.awaitHealthy(t)
		same(t, "hosts in maintenance", []string{host}, r.status(t).Maintenance)
		_, err = draining(other)(r.open(t), ctx)
		same(t, "a second host is refused", true, errors.As(err, new(*cluster.QuorumError)))
	}
	problem, _, err := r.open(t).Placement(ctx)
	must(t, err)
	same(t, "VMs that a what-if starts from", 5, len(problem.Current))
	same(t, "it is closed to new VMs", true, slices.ContainsFunc(problem.Hosts, func(h placement.Host) bool { return h.Name == host && h.Excluded }))

	t.Log("resumed, and one node rebooted")
	r.killAt(t, cluster.StepHealth, resuming(host))
	r.carryOut(t, resuming(host))
	unharmed()
	bootID := r.node(t, "lab-cp-1").Status.NodeInfo.BootID
	r.carryOut(t, rebooting("lab-cp-1"))
	same(t, "it has rebooted", true, r.node(t, "lab-cp-1").Status.NodeInfo.BootID != bootID)
	same(t, "quorum was lost", false, r.Talos.History().QuorumLost)

	t.Log("stopped, workers first, and started")
	r.Talos.ResetHistory()
	r.killAt(t, cluster.StepStop, (*cluster.Cluster).PlanStop)
	r.carryOut(t, (*cluster.Cluster).PlanStop)
	same(t, "VMs that are off", r.vmNames(), r.off())
	var order []string
	for _, event := range r.Talos.History().Events {
		if event.Kind == talostest.PoweredOff {
			order = append(order, strings.Split(event.Machine, "-")[1])
		}
	}
	same(t, "the order", []string{"worker", "cp"}, slices.Compact(order))
	wantError(t, r.refuses(t), "is stopped", "kubectl pve start")
	same(t, "the status says so", true, r.status(t).Stopped)
	r.killAt(t, cluster.StepAPI, (*cluster.Cluster).PlanStart)
	r.carryOut(t, (*cluster.Cluster).PlanStart)
	unharmed()
	r.awaitHealthy(t)
	same(t, "steps after the start", nil, r.plan(t).Steps)

	t.Log("evacuated, through a kill at each stage")
	shells, err := hostshell.New(hostshell.WithSSHConfig(r.Storage.SSHConfig()))
	must(t, err)
	defer shells.Close()
	evacuating := func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		return c.PlanEvacuateHost(ctx, host, cluster.EvacuateOptions{Hosts: shells})
	}
	_, err = evacuating(r.open(t), ctx)
	same(t, "three control planes on two hosts are refused", true, errors.As(err, new(*placement.Refusal)))
	r.file.Spec.Placement.ControlPlanesPerHost = 2
	names := r.vmNames()
	r.Talos.ResetHistory()
	for _, step := range []progress.Step{cluster.StepInstall, snapshot.StepBind, cluster.StepDelete} {
		r.killAt(t, step, evacuating)
	}
	r.carryOut(t, evacuating)
	unharmed()
	same(t, "VMs", names, r.vmNames())
	same(t, "Nodes", names, r.nodeNames(t))
	same(t, "a VM is left there", false, slices.ContainsFunc(r.Proxmox.Guests(), func(g proxmoxtest.Guest) bool { return g.Host == host }))
	same(t, "quorum was lost", false, r.Talos.History().QuorumLost)
	same(t, "steps at the end", nil, r.plan(t).Steps)
	r.pool("worker").Count++
	same(t, "a new node goes there", false, r.plan(t).Placement.Assignments["lab-worker-3"] == host)
}

// The driver's controller runs on the control plane, and must outlast the worker's volume.
func TestTheOnlyControlPlaneIsDrainedIfQuorumMayBeLost(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, sandbox.FileOptions{ControlPlanes: 1, Workers: 2}).withSecrets(t)
	r.pool("cp").Overrides = []spec.Override{{Index: 1, Host: "pve1"}}
	r.pool("worker").Overrides = []spec.Override{{Index: 1, Host: "pve1"}, {Index: 2, Host: "pve2"}}
	r.carryOut(t, (*cluster.Cluster).Plan)
	_, err := r.kube().Run(t.Context(), sandbox.Workload{Namespace: "default", Name: "db", Node: "lab-worker-1"})
	must(t, err)

	_, result := r.carryOut(t, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		return c.PlanDrainHost(ctx, "pve1", cluster.DrainOptions{AllowQuorumLoss: true})
	})
	same(t, "warnings", nil, result.Warnings)
	same(t, "VMs that are off", []string{"lab-cp-1", "lab-worker-1"}, r.off())
	wantError(t, r.refuses(t), "kubectl pve host resume pve1")
	r.carryOut(t, resuming("pve1"))
	must(t, r.kube().WaitReady(t.Context(), "default", "db"))
}

// Its control plane has to go before its volume can, since etcd takes no new member while one is down.
func TestADrainedHostIsEvacuatedWhenPodsRunOnControlPlanes(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := newRig(t, sandbox.Options{}, sandbox.FileOptions{Workers: 1}).withSecrets(t)
	r.file.Spec.Pools = r.file.Spec.Pools[:1]
	r.file.Spec.Kubernetes.ScheduleOnControlPlanes, r.file.Spec.Placement.ControlPlanesPerHost = true, 2
	r.apply(t)
	_, err := r.kube().Run(ctx, sandbox.Workload{Namespace: "default", Name: "db"})
	must(t, err)
	must(t, r.kube().Write(ctx, "default", "db", []byte("kept")))
	volume, err := r.kube().Volume(ctx, "default", "db")
	must(t, err)
	shells, err := hostshell.New(hostshell.WithSSHConfig(r.Storage.SSHConfig()))
	must(t, err)
	defer shells.Close()

	r.carryOut(t, draining(volume.Host))
	_, _, err = r.try(ctx, func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) {
		return c.PlanEvacuateHost(ctx, volume.Host, cluster.EvacuateOptions{Hosts: shells})
	}, nil)
	must(t, err)
	must(t, r.kube().WaitReady(ctx, "default", "db"))
	got, err := r.kube().Read(ctx, "default", "db", 4)
	must(t, err)
	same(t, "the volume", "kept", string(got))
	same(t, "steps at the end", nil, r.plan(t).Steps)
}
