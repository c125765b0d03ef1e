package cluster_test

import (
	"errors"
	"regexp"
	"slices"
	"testing"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestNoClusterIsBuiltOnAnothersAddresses(t *testing.T) {
	t.Parallel()
	shape := sandbox.FileOptions{ControlPlanes: 1, Workers: -1, Static: true}
	lab := newRig(t, bare, shape).withSecrets(t)
	lab.file.Spec.Kubernetes.Endpoint.Host = "k8s.example.com"
	must(t, lab.bootstrap(t.Context()))
	plane, vip := lab.vm(t, "lab-cp-1"), lab.file.Spec.Kubernetes.Endpoint.VIP
	second := func(t *testing.T) *rig {
		return lab.another(t, sandbox.FileOptions{Name: "dev", ControlPlanes: 1, Workers: -1})
	}
	renamed := lab.another(t, shape)
	renamed.file.Metadata.Name = "lab2"
	forget := func() {
		notes := regexp.MustCompile(`,"endpoint":.*\]`).ReplaceAllString(plane.Config["description"], "")
		must(t, lab.Proxmox.Configure(plane.VMID, map[string]string{"description": notes}))
	}

	t.Run("a running cluster whose markers record no addresses", func(t *testing.T) {
		forget()
		_ = renamed.refuses(t, "cluster lab has the address")
		second(t).plan(t)
	})
	must(t, lab.Proxmox.SetPower(plane.VMID, false))
	t.Run("and one that is switched off", func(t *testing.T) {
		_ = renamed.refuses(t, "cluster lab may have this endpoint")
	})
	must(t, lab.Proxmox.Configure(plane.VMID, map[string]string{"description": plane.Config["description"]}))
	t.Run("a changed name", func(t *testing.T) {
		_ = renamed.refuses(t, "spec.kubernetes.endpoint.vip: cluster lab has the address "+vip, "spec.pools[0]", "cannot be renamed")
	})
	t.Run("the same endpoint", func(t *testing.T) {
		dev := second(t)
		dev.plan(t)
		dev.file.Spec.Kubernetes.Endpoint.Host = "k8s.example.com"
		_ = dev.refuses(t, "cluster lab has the endpoint https://k8s.example.com:6443")
	})
	t.Run("the address of a VM that is no node", func(t *testing.T) {
		dev := second(t)
		must(t, lab.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 300, Config: map[string]string{
			"net0": "virtio,bridge=vmbr0", "ipconfig0": "ip=" + dev.file.Spec.Kubernetes.Endpoint.VIP + "/24",
		}}))
		_ = dev.refuses(t, "VM 300", "choose one that is free")
	})
}

func TestOnlyWhatWasApprovedRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	must(t, r.bootstrap(t.Context()))
	// refused plans, lets something happen, and checks that applying the plan changes nothing.
	refused := func(t *testing.T, makePlan planFunc, meanwhile func(*cluster.Plan)) {
		t.Helper()
		c := r.open(t)
		plan, err := makePlan(c, t.Context())
		must(t, err)
		meanwhile(plan)
		before := len(r.writes())
		result, err := c.Apply(t.Context(), plan)
		if !errors.Is(err, cluster.ErrStalePlan) {
			t.Errorf("got %v, want ErrStalePlan", err)
		}
		same(t, "steps begun", nil, slices.Concat(result.Done, result.Unfinished))
		same(t, "writes", nil, r.writes()[before:])
	}
	setWorkers := func(count int) {
		r.pool("worker").Count = count
		must(t, r.bootstrap(t.Context()))
	}

	t.Run("a step that was taken out", func(t *testing.T) {
		refused(t, destroying, func(plan *cluster.Plan) { plan.Steps = plan.Steps[1:] })
		refused(t, destroying, func(plan *cluster.Plan) { plan.Steps = nil })
	})
	t.Run("destroy, of a node that was added meanwhile", func(t *testing.T) {
		refused(t, destroying, func(*cluster.Plan) { setWorkers(2) })
	})
	t.Run("destroy, of a node that was made again", func(t *testing.T) {
		refused(t, destroying, func(*cluster.Plan) {
			must(t, r.Proxmox.RemoveGuest(r.vm(t, "lab-worker-2").VMID))
			setWorkers(2)
		})
	})
	t.Run("apply, which would have to delete a node", func(t *testing.T) {
		refused(t, (*cluster.Cluster).Plan, func(*cluster.Plan) { setWorkers(3) })
	})
}

// eraseExtraDisks plays on a cluster whose workers have an extra disk.
func eraseExtraDisks(t *testing.T, r *rig) {
	defer func(before spec.Pool) { r.file.Spec.Pools[1], r.eraseDisks = before, nil }(r.file.Spec.Pools[1])
	workers := r.pool("worker")
	workers.Count = 2
	err := r.refuses(t, "the VM of lab-worker-3 would be deleted", "its extra disk local-lvm:")
	if refusal, ok := errors.AsType[*cluster.EraseError](err); !ok || refusal.Node != "lab-worker-3" {
		t.Errorf("got %#v", err)
	}
	r.eraseDisks = []string{"lab-worker-3"}
	same(t, "steps", []string{"delete node lab-worker-3"}, headlines(r.plan(t).Steps))

	workers.Count, workers.NamePattern = 3, "hand-{index}"
	_ = r.refuses(t, "lab-worker-1 would be deleted because its name changes", "lab-worker-2")
	workers.Name, workers.NamePattern = "hand", ""
	_ = r.refuses(t, "lab-worker-1 would be deleted because the file no longer has", "lab-worker-2")
}
