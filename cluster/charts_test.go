package cluster_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/test/sandbox"
)

// On Proxmox 8 and with DHCP, a token that only reads has the least to go by.
func TestATeamReviewsAClusterWithItsOwnChartsAndHandsThemOver(t *testing.T) {
	t.Parallel()
	r := team{newReviewer(t, newRig(t, sandbox.Options{Version: 8}, pair).withSecrets(t))}
	must(t, os.CopyFS(r.dir, os.DirFS("testdata/charts")))
	must(t, os.WriteFile(filepath.Join(r.dir, "values.yaml"), []byte("git: {branch: dev, depth: 1}\n"), 0o600))
	r.env["LOGIN"] = "hunter2"
	r.file.Spec.Addons.Cilium.Enabled = new(false)
	r.file.Spec.Charts = []spec.Release{
		{Name: "network", Chart: spec.Chart{Path: "network"}, PodNetwork: true, NamespaceLabels: map[string]string{"pod-security.kubernetes.io/enforce": "privileged"}},
		{Name: "operator", Namespace: "gitops", Chart: spec.Chart{Path: "operator"}, Delivery: spec.DeliveryOnce},
		{
			Name: "app", Namespace: "gitops", Chart: spec.Chart{Path: "app"}, ValuesFiles: []string{"values.yaml"},
			Values: map[string]any{"git": map[string]any{"branch": "main"}}, SecretValues: map[string]spec.SecretSource{"git.login": {Env: "LOGIN"}},
		},
	}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the first apply installs them in order", r.installs},
		{"their secrets are in no plan or error", r.hidesSecrets},
		{"nothing with data goes, nor the pod network", r.refusesLoss},
		{"they are handed over, and keep running", r.handsOver},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

type team struct{ reviewer }

const sourcePath = "/apis/example.com/v1/namespaces/gitops/sources/app"

func (r team) source(t *testing.T) string {
	data, _ := r.kube().Client.Discovery().RESTClient().Get().AbsPath(sourcePath).DoRaw(t.Context())
	return string(data)
}

// shown returns all that a plan or its error says.
func (r team) shown(t *testing.T) string {
	t.Helper()
	plan, err := r.open(t).Plan(t.Context())
	text := fmt.Sprint(err)
	if err == nil {
		data, err := json.Marshal(plan)
		must(t, err)
		text = string(data)
	}
	if strings.Contains(text, "hunter") {
		t.Errorf("a secret is in: %s", text)
	}
	return text
}

func (r team) installs(t *testing.T) {
	r.review(t)
	var ready []string
	r.onEvent = func(e progress.Event) {
		if e.State == progress.Done && e.Message == "ready" {
			ready = append(ready, e.Subject)
		}
	}
	r.apply(t)
	r.onEvent = nil
	same(t, "the last to be ready", []string{"operator", "app"}, ready[len(ready)-2:])
	contains(t, r.source(t), `{"branch":"main","depth":1,"login":"hunter2"}`)
	if _, err := r.kube().Client.AppsV1().DaemonSets("kube-system").Get(t.Context(), "kube-flannel", metav1.GetOptions{}); err == nil {
		t.Error("Talos installed Flannel too")
	}
	r.awaitHealthy(t)
	contains(t, fmt.Sprint(r.status(t).Addons), "{network helm 1.0.0 true []} {app helm 1.0.0 true []}")
	same(t, "rights for nothing", nil, r.review(t).Rights)

	r.pool("worker").Count++
	r.pool("cp").Memory += spec.GiB
	contains(t, fmt.Sprint(headlines(r.review(t).Steps)), "update node lab-cp-1 (reboots)", "create node lab-worker-2")
	r.pool("worker").Count--
	r.pool("cp").Memory -= spec.GiB
}

func (r team) hidesSecrets(t *testing.T) {
	app := &r.file.Spec.Charts[2]
	r.env["LOGIN"] = "hunter3"
	contains(t, r.shown(t), `"fields":[{"path":"values.git.login","from":"(hidden)","to":"(hidden)"}]`)
	id := r.review(t).ID
	if r.env["LOGIN"] = "hunter4"; r.plan(t).ID == id {
		t.Error("another secret left the ID as it was")
	}
	app.Values["fail"] = true
	contains(t, r.shown(t), "chart app", "cannot use (hidden)")
	delete(app.Values, "fail")

	must(t, r.kube().Client.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(sourcePath).Body([]byte(`{"spec":{"login":"hunter5"}}`)).Do(t.Context()).Error())
	app.SecretValues, app.Values["claim"] = nil, true
	contains(t, r.shown(t), `{"path":"values.git.login","from":"(hidden)"}`, `spec.login","from":"(hidden)","to":"(hidden)","drift":true}`, `"values.claim","to":"true"`)
	r.apply(t)
}

func (r team) refusesLoss(t *testing.T) {
	charts := r.file.Spec.Charts
	charts[2].Enabled = new(false)
	_ = r.refuses(t, "that would delete PersistentVolumeClaim gitops/app")
	charts[2].Enabled, charts[2].Values["claim"] = nil, false
	_ = r.refuses(t, "the upgrade would delete PersistentVolumeClaim gitops/app")
	r.file.Spec.Charts = charts[1:]
	_ = r.refuses(t, "network/network is the cluster's pod network")
	r.file.Spec.Charts, charts[2].Values["claim"] = charts, true
}

func (r team) handsOver(t *testing.T) {
	charts := r.file.Spec.Charts
	charts[0].Delivery, charts[1].Values = spec.DeliveryExternal, map[string]any{"tag": "v2"}
	extra := spec.Release{Name: "extra", Chart: charts[1].Chart}
	r.file.Spec.Charts = append(slices.Clone(charts[:2]), extra)
	plan, _ := r.carryOut(t, (*cluster.Cluster).Plan)
	same(t, "steps", []string{"create chart extra", "update chart gitops/app"}, headlines(plan.Steps))
	contains(t, r.source(t), `"branch":"main"`)

	// As after Argo CD has taken the operator over.
	must(t, r.kube().Client.CoreV1().Secrets("gitops").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "name=operator"}))
	r.file.Spec.Charts[2].Enabled = new(false)
	plan, _ = r.apply(t)
	same(t, "steps", []change.Step{{
		Action: change.Delete, Kind: change.Chart, Name: "extra", Summary: "it is turned off; its namespace stays",
		Fields: []change.Field{{Path: "Deployment extra/operator", From: "present"}},
	}}, plan.Steps)
	operator, err := r.kube().Client.AppsV1().Deployments("gitops").Get(t.Context(), "operator", metav1.GetOptions{})
	must(t, err)
	same(t, "image", "registry.example.com/operator:v1", operator.Spec.Template.Spec.Containers[0].Image)
}
