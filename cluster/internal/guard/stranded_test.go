package guard

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
)

func TestWhichRemovalsStrandAVolume(t *testing.T) {
	const handle = "lab/pve1/data/vm-9999-pvc-1"
	onHost := corev1.NodeSelectorRequirement{Key: csi.LabelZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"pve1"}}
	volume := corev1.PersistentVolume{
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csi.DriverName, VolumeHandle: handle}},
			ClaimRef:               &corev1.ObjectReference{Namespace: "shop", Name: "db"},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onHost}}},
			}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
	worker := func(taints ...corev1.Taint) *state.Node {
		return &state.Node{Host: "pve1", VM: &state.VM{}, Kube: &corev1.Node{Spec: corev1.NodeSpec{Taints: taints}}}
	}
	plane := func(taints ...corev1.Taint) *state.Node {
		n := worker(taints...)
		n.VM.Marker = marker.Marker{ControlPlane: true}
		return n
	}
	using := func(n *state.Node) *state.Node {
		n.Kube.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/" + csi.DriverName + "^" + handle}}
		return n
	}
	gpu := corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}
	reserved := corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}
	file := &spec.Resolved{}
	file.Proxmox.Region = "lab"

	for name, test := range map[string]struct {
		goes, stays *state.Node
		stranded    bool
	}{
		"another worker stays":                   {using(worker()), worker(), false},
		"only a control plane stays":             {worker(), plane(reserved), true},
		"its node goes, and a tainted one stays": {using(worker()), worker(gpu), true},
		"a node with the same taint stays":       {using(worker(gpu)), worker(gpu), false},
		"its tainted node stays":                 {worker(), using(worker(gpu)), false},
		"it is idle, and a tainted node stays":   {worker(), worker(gpu), false},
		"a control plane that took pods goes":    {plane(), plane(reserved), true},
		"a control plane that took none goes":    {plane(reserved), plane(reserved), false},
	} {
		handMade := volume
		handMade.Spec.NodeAffinity = nil
		for _, pv := range []corev1.PersistentVolume{volume, handMade} {
			err := LocalVolumes(file, []corev1.PersistentVolume{pv}, &state.Datacenter{}).CheckStranded(cmdline.Builder{}, []*state.Node{test.goes, test.stays}, []*state.Node{test.stays})
			if (err != nil) != test.stranded {
				t.Errorf("%s, with affinity %v: got %v", name, pv.Spec.NodeAffinity, err)
			}
		}
	}
}
