package delivery_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/testenv"
)

var rig = sandbox.Shared{Options: sandbox.Options{Hosts: 1}, Existing: sandbox.ExistingOptions{Nodes: 1}}

func TestMain(m *testing.M) {
	m.Run()
	rig.Close()
}

// hopeless is the timeout of an add-on that can never come up.
const hopeless = time.Second

// fixture is a namespace of the shared cluster. Its add-on, and that add-on's
// objects, have the namespace's name.
type fixture struct {
	*testing.T
	cluster *sandbox.Cluster
	client  *delivery.Client
	name    string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	cluster := rig.Get(t)
	return &fixture{T: t, cluster: cluster, client: must(delivery.New(cluster.Config, nil, delivery.Options{})), name: cluster.Namespace(t)}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// addon takes its values as YAML, in which NAME stands for the fixture's name.
func (f *fixture) addon(how spec.Delivery, values string) addons.Addon {
	a := addons.Addon{Name: f.name, Namespace: f.name, Owner: "Cluster", Delivery: how, Chart: addons.Chart{Path: "testdata/app"}, Timeout: 3 * time.Minute}
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(values, "NAME", f.name)), &a.Values); err != nil {
		f.Fatal(err)
	}
	if a.Values["tag"] == "broken" {
		a.Timeout = hopeless
	}
	return a
}

func (f *fixture) helm(values string) addons.Addon { return f.addon(spec.DeliveryHelm, values) }

func setOf(all ...addons.Addon) addons.Set { return addons.Set{Addons: all} }

// planAndApply approves whatever a client plans.
func planAndApply(ctx context.Context, client *delivery.Client, set addons.Set) error {
	plan, err := client.Plan(ctx, set)
	if err == nil {
		_, err = client.Apply(ctx, set, plan.Steps)
	}
	return err
}

// apply also checks that nothing is then left to do.
func (f *fixture) apply(set addons.Set) {
	f.Helper()
	if err := planAndApply(f.Context(), f.client, set); err != nil {
		f.Fatal(err)
	}
	if plan := f.plan(set); plan != "" {
		f.Fatalf("after apply the plan is:\n%s", plan)
	}
}

func (f *fixture) failToApply(set addons.Set, wants ...string) {
	f.Helper()
	err := planAndApply(f.Context(), f.client, set)
	f.want(fmt.Sprint(err), wants...)
}

// plan returns the steps and warnings as text.
func (f *fixture) plan(set addons.Set) string {
	f.Helper()
	plan, err := f.client.Plan(f.Context(), set)
	if err != nil {
		return "error: " + err.Error()
	}
	var lines []string
	for _, step := range plan.Steps {
		lines = append(lines, fmt.Sprintf("%s: %s", step, step.Summary))
		for _, field := range step.Fields {
			lines = append(lines, fmt.Sprintf("%s: %s -> %s drift=%t", field.Path, field.From, field.To, field.Drift))
		}
	}
	return strings.Join(append(lines, plan.Warnings...), "\n")
}

func (f *fixture) want(text string, wants ...string) {
	f.Helper()
	for _, want := range wants {
		if want = strings.ReplaceAll(want, "NAME", f.name); !strings.Contains(text, want) {
			f.Errorf("want %q in:\n%s", want, text)
		}
	}
}

// run runs the real helm command.
func (f *fixture) run(args ...string) []byte {
	f.Helper()
	cmd := exec.CommandContext(f.Context(), testenv.Tool(f, "helm"), append(args, "--kubeconfig", f.cluster.Kubeconfig, "-n", f.name)...)
	cmd.Env = []string{"HOME=" + f.TempDir()}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		f.Fatalf("helm %s: %v\n%s", args[0], err, &stderr)
	}
	return out
}

func (f *fixture) wantHistory(want string) {
	f.Helper()
	var revisions []struct{ Status string }
	if err := json.Unmarshal(f.run("history", f.name, "-o", "json"), &revisions); err != nil {
		f.Fatal(err)
	}
	if got := fmt.Sprint(revisions); got != want {
		f.Errorf("helm history is %s, want %s", got, want)
	}
}

func (f *fixture) deployment() *appsv1.Deployment {
	return must(f.cluster.Client.AppsV1().Deployments(f.name).Get(f.Context(), f.name, metav1.GetOptions{}))
}

func (f *fixture) wantTag(want string) {
	f.Helper()
	if image := f.deployment().Spec.Template.Spec.Containers[0].Image; !strings.HasSuffix(image, ":"+want) {
		f.Errorf("the image is %s, want %s", image, want)
	}
}

func (f *fixture) wantCache(want string) {
	f.Helper()
	if got := must(f.cluster.Client.StorageV1().StorageClasses().Get(f.Context(), f.name, metav1.GetOptions{})).Parameters["cache"]; got != want {
		f.Errorf("the class's cache is %s, want %s", got, want)
	}
}

func (f *fixture) objects(manifest string) addons.Addon {
	a := f.helm("{}")
	a.Objects = must(chart.Parse(strings.ReplaceAll(manifest, "NAME", f.name), f.name))
	return a
}
