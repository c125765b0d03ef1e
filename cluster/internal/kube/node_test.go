package kube

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/change"
)

// The Node is as the first release left it in the middle of a roll.
const frozenNode = `
metadata:
  labels: {tier: db, disk: fast, theirs: x}
  annotations:
    kubepve.dev/labels: disk,tier
    kubepve.dev/taints: db:NoSchedule
    kubepve.dev/was-unschedulable: "false"
spec:
  unschedulable: true
  taints: [{key: db, value: only, effect: NoSchedule}, {key: theirs, effect: NoSchedule}]
`

func TestANodeOfTheFirstFormatSaysWhatIsOurs(t *testing.T) {
	var node corev1.Node
	if err := yaml.Unmarshal([]byte(frozenNode), &node); err != nil {
		t.Fatal(err)
	}
	want := []change.Field{{Path: "labels.disk", From: `"fast"`}, {Path: "taints.db:NoSchedule", From: `"only"`}}
	if diff := cmp.Diff(want, Marks{Labels: map[string]string{"tier": "db"}}.Diff(&node)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if !Cordoned(&node) {
		t.Error("the cordon is taken for somebody else's")
	}
}
