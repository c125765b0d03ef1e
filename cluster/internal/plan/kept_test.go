package plan_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/kept"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/topology"
)

func TestWhatARecordOfVolumesLeadsTo(t *testing.T) {
	m := newModel(t)
	_, err := m.apply()
	must(t, err)
	m.volumes = []string{m.machine("lab-worker-2").vm.Ref.Host}
	recorded := func() plan.Input {
		in := m.observe()
		in.Seen.Permissions["/access"] = map[string]bool{"User.Modify": true, "Realm.AllocateUser": true}
		in.Seen.Volumes[0].Name, in.Seen.Volumes[0].Spec.ClaimRef = "pv", &corev1.ObjectReference{Namespace: "shop", Name: "db", UID: "1"}
		record, err := kept.New("ours", topology.Volumes(in.Seen.Volumes)[0].Region, time.Now(), in.Seen.Volumes, nil)
		must(t, err)
		in.Seen.KubeUID, in.Seen.Earlier.Records = "ours", []kept.Stored{{Name: "record", Record: record, Whole: true}}
		return in
	}
	check := func(what string, p *plan.Plan, err error, want, warning string) {
		t.Helper()
		must(t, err)
		if got := strings.Join(tasks(p), "; "); !strings.HasPrefix(got, want) || want == "" && got != "" || !strings.Contains(fmt.Sprint(p.Warnings), warning) {
			t.Errorf("%s: the tasks are %q, with the warnings %q", what, got, p.Warnings)
		}
	}

	in := recorded()
	in.Seen.Volumes = nil
	p, err := plan.Apply(t.Context(), in)
	check("after an older etcd came back", p, err, "inherit volumes pv record", "")

	in.Seen.Earlier.Records[0].Volumes[0].Spec.CSI.VolumeHandle = "far/pve1/data/vm-9999-pv"
	p, err = plan.Apply(t.Context(), in)
	check("in another region", p, err, "", `the region "far"`)

	in = recorded()
	p, err = plan.Destroy(in)
	check("a destroy", p, err, "save the record volumes; shut down", "")

	in.Seen.Permissions["/access/groups"] = map[string]bool{"Sys.Audit": true}
	p, err = plan.Destroy(in)
	check("a destroy that may create no user", p, err, "shut down", "lacks User.Modify")

	in = m.observe()
	in.Want.Secrets, in.Seen.KubeErr, in.Seen.Nodes[0].VM.Marker.Stopped = &talos.Secrets{}, errors.New("it is off"), true
	p, err = plan.Destroy(in)
	check("a destroy of a stopped cluster", p, err, "shut down", "up with: "+in.Want.Commands.Plugin("start"))
}
