package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// withDatabase runs two pods on worker-1, each with a volume on its host, under a budget.
func withDatabase(allowed int32, edit func(*corev1.Pod)) func(*model) {
	return func(m *model) {
		m.volumes = []string{"pve1", "pve1"}
		m.adjust = func(o *state.Cluster) {
			meta := metav1.ObjectMeta{Namespace: "shop", Name: "db", Labels: map[string]string{"app": "db"}, OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}}}
			o.Budgets = []policyv1.PodDisruptionBudget{{
				ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: meta.Labels}},
				Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
			}}
			for i := range m.volumes {
				meta.Name = fmt.Sprint("db-", i)
				source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: meta.Name}}
				o.Pods = append(o.Pods, corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "lab-worker-1", Volumes: []corev1.Volume{{VolumeSource: source}}}})
				if edit != nil {
					edit(&o.Pods[i])
				}
			}
		}
	}
}

func adjusting(adjust func(*state.Cluster)) func(*model) {
	return func(m *model) { m.volumes, m.adjust = []string{"pve1"}, adjust }
}

var offline = adjusting(func(o *state.Cluster) {
	*o.Host("pve1") = state.Host{Host: proxmox.Host{Name: "pve1"}}
	for _, n := range o.Nodes {
		if n.Host == "pve1" {
			*n = state.Node{ID: n.ID, Want: n.Want, Host: n.Host, Unread: &proxmox.Guest{VMID: n.VMID(), Host: n.Host}}
		}
	}
})

// cp-N is on pveN, and so is worker-N.
func TestWhatACommandForHostsLeadsTo(t *testing.T) {
	const moveCP = "remove cp-1; bring up cp-1; join cp-1"
	const moveWorker = "remove worker-1; bring up worker-1; join worker-1"
	const thenNodes = "cordon cp-1 worker-1; " + moveCP + "; " + moveWorker + "; dismiss worker-3 cp-4"
	for name, test := range map[string]struct {
		// commands are run up to the last, which is planned after the edit.
		commands string
		edit     func(*model)
		tasks    string
		// says is in the refusal or, if there are tasks, in the steps or the warnings. "-" stands for no tasks.
		says string
	}{
		"a drain":                {"drain pve1", nil, "evict cp-1 worker-1; begin maintenance cp-1 worker-1; switch off cp-1 worker-1", "etcd keeps its quorum, with 2 of 3"},
		"a drain that is done":   {"drain pve3, drain pve3", nil, "-", ""},
		"a second drain":         {"drain pve1, drain pve3", nil, "", "1 of etcd's 3 members would run"},
		"one beside a dead node": {"drain pve3", func(m *model) { m.machine("lab-cp-1").dead = true }, "", "lab-cp-1 is not healthy"},
		"one that is told to":    {"drain pve1, force-drain pve3", nil, "evict past quorum cp-3; begin maintenance cp-3; switch off cp-3", "the Kubernetes API with it"},
		"an unknown host":        {"drain pve9", nil, "", "there are pve1, pve2, pve3"},
		"an offline host":        {"drain pve1", offline, "", "bring the host back"},
		"beside an offline host": {"drain pve3", offline, "", "which is no quorum"},
		"pods with local volumes": {"drain pve1", withDatabase(2, nil),
			"evict cp-1 worker-1; begin maintenance cp-1 worker-1; switch off cp-1 worker-1", "for a volume there: pods shop/db-0, shop/db-1"},
		"a budget that runs out in a reboot": {"reboot lab-worker-1", withDatabase(1, nil), "reboot worker-1", "allows 1 disruption, and pods shop/db-0, shop/db-1 can run on no other node"},
		"a budget in a roll": {"apply", func(m *model) { withDatabase(0, nil)(m); m.pool(1).Memory = 8 * spec.GiB },
			"update worker-1 worker-2", "shop/db allows no disruption, so the drain of lab-worker-1 will wait"},

		"apply leaves a drained host alone": {"drain pve1, apply", nil, "-", "lab-cp-1 is left as it is"},
		"and adds nodes elsewhere":          {"drain pve3, apply", func(m *model) { m.pool(1).Count = 3 }, "bring up worker-3; join worker-3", "pve3 gets no new VM"},
		"and rolls workers":                 {"drain pve3, apply", func(m *model) { m.pool(1).Memory = 8 * spec.GiB }, "update worker-1 worker-2", ""},
		"but not past maxUnavailable":       {"drain pve1, apply", func(m *model) { m.pool(1).Memory = 8 * spec.GiB }, "", "maxUnavailable is 1"},
		"and no control plane":              {"drain pve3, apply", func(m *model) { m.pool(0).Memory = 8 * spec.GiB }, "", "kubectl pve host resume pve3"},
		"nor does one join":                 {"drain pve3, apply", func(m *model) { m.pool(0).Count = 4 }, "", "lab-cp-4 cannot join etcd"},
		"a drained node is not replaced":    {"drain pve3, replace lab-cp-3", nil, "", "kubectl pve host resume pve3"},
		"a resume":                          {"drain pve3, resume pve3", nil, "end maintenance cp-3; start cp-3", ""},
		"one that gives no quorum yet": {"force-drain pve1, force-drain pve2, force-drain pve3, resume pve3", nil,
			"end maintenance cp-3; switch on cp-3", "nothing is waited for"},
		"and the one that does": {"force-drain pve1, force-drain pve2, resume pve2", nil, "end maintenance cp-2 worker-2; start cp-2 worker-2 cp-3", ""},

		"a stopped cluster is not applied to": {"stop, apply", nil, "", "kubectl pve start"},
		"nor started by a resume":             {"drain pve3, stop, resume pve3", nil, "end maintenance cp-3", "stay off"},
		"a start spares a drained host":       {"drain pve1, stop, start", nil, "end stop cp-1 cp-2 cp-3 worker-1 worker-2; start cp-2 cp-3 worker-2", "lab-cp-1 stays off"},
		"a reboot that would stop etcd":       {"reboot lab-cp-2", func(m *model) { m.machine("lab-cp-1").dead = true }, "", "which is no quorum"},

		"an evacuation": {"evacuate pve1", withDatabase(2, nil), "close the host pve1; bring up cp-4 worker-3; join cp-4 worker-3; " +
			"move shop/db-0; move shop/db-1; " + thenNodes, "stands in for lab-worker-1"},
		"the claims of a pod move together": {"evacuate pve1", withDatabase(2, func(pod *corev1.Pod) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db-0"}}})
		}), "close the host pve1; bring up cp-4 worker-3; join cp-4 worker-3; move shop/db-0 shop/db-1; " + thenNodes, ""},
		"so do those of a CronJob": {"evacuate pve1", func(m *model) {
			withDatabase(2, nil)(m)
			adjust := m.adjust
			m.adjust = func(o *state.Cluster) {
				adjust(o)
				o.CronJobs = []batchv1.CronJob{{ObjectMeta: o.Pods[0].ObjectMeta}}
				o.CronJobs[0].Spec.JobTemplate.Spec.Template.Spec.Volumes = slices.Concat(o.Pods[0].Spec.Volumes, o.Pods[1].Spec.Volumes)
				o.Pods = o.Pods[:1]
			}
		}, "close the host pve1; bring up cp-4 worker-3; join cp-4 worker-3; move shop/db-0 shop/db-1; " + thenNodes, ""},
		"of a pod that is too large for any node": {"evacuate pve1", withDatabase(2, func(pod *corev1.Pod) {
			pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("64")}}}}
		}), "", "the pod asks for 64"},
		"of a Job's pod":            {"evacuate pve1", withDatabase(2, func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" }), "", "wait until it has ended"},
		"it lasts":                  {"evacuate pve1, apply", nil, "-", ""},
		"also for new nodes":        {"evacuate pve3, apply", func(m *model) { m.pool(1).Count = 3 }, "bring up worker-3; join worker-3", "pve3 gets no new VM, because it was evacuated"},
		"until the host is resumed": {"evacuate pve3, resume pve3", nil, "open the host pve3", ""},
		"of a drained host":         {"drain pve3, evacuate pve3", nil, "close the host pve3; remove cp-3; bring up cp-3; join cp-3", ""},
		"without room for a stand-in": {"evacuate pve3", adjusting(func(o *state.Cluster) { o.Host("pve1").Memory, o.Host("pve2").Memory = 14<<30, 14<<30 }),
			"close the host pve3; cordon cp-3; remove cp-3; bring up cp-3; join cp-3", "has no room for both"},
		"without room for a node": {"evacuate pve3", func(m *model) { m.file.Spec.Placement.ControlPlanesPerHost = 1 }, "", "there is a plan with"},
		"without room for a volume": {"evacuate pve1", adjusting(func(o *state.Cluster) {
			o.Host("pve2").Storages[1].Total, o.Host("pve3").Storages[1].Total = 110<<30, 110<<30
		}), "", "more data on"},
		"of a pinned node":     {"evacuate pve1", func(m *model) { m.pool(1).Overrides = []spec.Override{{Index: 1, Host: "pve1"}} }, "", "the file pins lab-worker-1 to pve1"},
		"of a pinned pod":      {"evacuate pve1", withDatabase(2, func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "lab-worker-1"} }), "", "could run the pods of PVC shop/db-0"},
		"of an offline host":   {"evacuate pve1", offline, "", "if it is gone for good"},
		"a stranding edit":     {"apply", func(m *model) { m.volumes, m.pool(1).Count = []string{"pve2"}, 1 }, "", "kubectl pve move db-0 -n shop --to-host pve1"},
		"beside a dead member": {"evacuate pve1", func(m *model) { m.machine("lab-cp-2").dead = true }, "", "etcd would take no new member"},
	} {
		t.Run(name, func(t *testing.T) {
			m, commands := newModel(t), strings.Split("apply, "+test.commands, ", ")
			for _, command := range commands[:len(commands)-1] {
				must(t, m.command(command))
			}
			if test.edit != nil {
				test.edit(m)
			}
			p, err := m.plan(commands[len(commands)-1], m.observe())
			got, text := "", fmt.Sprint(err)
			if err == nil {
				got, text = strings.Join(tasks(p), "; "), fmt.Sprintf("%#v %s", p.Steps, p.Warnings)
			}
			if got != strings.TrimPrefix(test.tasks, "-") || (err != nil) != (test.tasks == "") || !strings.Contains(text, test.says) {
				t.Errorf("got %q\nwant %q\nwith %q in: %s", got, test.tasks, test.says, text)
			}
		})
	}
}

func TestAnEvacuatedPodFollowsItsNodesStandIn(t *testing.T) {
	m := newModel(t)
	must(t, m.command("apply"))
	withDatabase(2, nil)(m)
	p, err := m.plan("evacuate pve1", m.observe())
	must(t, err)
	var hosts []string
	for _, step := range p.Steps {
		if step.Kind == change.Volume {
			hosts = append(hosts, step.Fields[0].To)
		}
	}
	if standIn := p.Hosts[state.ID{Pool: "worker", Index: 3}]; !slices.Equal(hosts, []string{standIn, standIn}) {
		t.Errorf("the volumes go to %q, and the stand-in to %s", hosts, standIn)
	}
}
