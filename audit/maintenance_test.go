package audit_test

import (
	"strings"
	"testing"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/topology"
)

func TestADrainedHostIsOnlyInformation(t *testing.T) {
	for _, drained := range []bool{false, true} {
		w := newWorld(3, 3)
		t.Cleanup(w.close)
		handle := csi.Handle{Region: "lab", Zone: "pve2", Storage: "lvm", Disk: "vm-9999-pvc-db"}
		w.addVolume("db", handle)
		check(w.sim.AddVolume("pve2", handle.VolumeID(), gib))
		check(w.sim.SetPower(101, false))
		node := w.nodes[1]
		node.Spec.Unschedulable, node.Status.Conditions = true, nil
		want := "volume-unreachable:shop/db"
		if drained {
			node.Annotations, want = map[string]string{topology.AnnotationMaintenance: "pve2"}, "host-maintenance:pve2"
		}
		for _, online := range []bool{true, false} {
			w.sim.SetOnline("pve2", online)
			report := diagnose(t, w)
			if drained || online {
				equal(t, []any{strings.Join(ids(report.Findings), " "), report.Healthy()}, []any{want, drained})
			}
		}
	}
}
