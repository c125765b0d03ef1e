package cluster

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/talos"
)

func TestAReadyNodeCanStillHaveProblems(t *testing.T) {
	for want, spoil := range map[string]func(*state.Node){
		"cordoned": func(n *state.Node) { n.Kube.Spec.Unschedulable = true },
		"cordoned by an apply that has not finished": func(n *state.Node) {
			n.Kube.Spec.Unschedulable, n.Kube.Annotations = true, map[string]string{"kubepve.dev/was-unschedulable": "false"}
		},
		"DiskPressure": func(n *state.Node) {
			n.Kube.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeDiskPressure, Status: "True"}, {Type: corev1.NodePIDPressure, Status: "False"}}
		},
		"tainted out of service": func(n *state.Node) { n.Kube.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} },
		"ext-nut is failed": func(n *state.Node) {
			n.Talos.Services = append(n.Talos.Services, talos.Service{Name: "ext-nut", State: "Failed"}, talos.Service{Name: "ext-once", State: "Finished"})
		},
		"its cidata ISO is missing, so its VM cannot start again": func(n *state.Node) { n.CidataLost = true },
	} {
		n := &state.Node{Kube: &corev1.Node{}, Talos: talos.Status{
			State: talos.Configured, Stage: "running", Services: []talos.Service{{Name: "apid", Healthy: true}, {Name: "kubelet", Healthy: true}},
		}}
		spoil(n)
		if diff := cmp.Diff([]string{want}, nodeProblems(new(state.Cluster), n)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestACertificateAuthorityThatEndsIsReported(t *testing.T) {
	secrets, err := throwawaySecrets()
	if err != nil {
		t.Fatal(err)
	}
	end := secrets.Expiries()["etcd"]
	for days, want := range map[int][2]int{-100: {0, 0}, -30: {0, 4}, 1: {4, 0}} {
		var status Status
		status.checkExpiry(secrets.Expiries(), end.AddDate(0, 0, days))
		if got := [2]int{len(status.Problems), len(status.Warnings)}; got != want {
			t.Errorf("%d days after the end: got %q and %q", days, status.Problems, status.Warnings)
		}
	}
}
