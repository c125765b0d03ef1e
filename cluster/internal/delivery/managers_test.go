package delivery_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubepve/kubepve/cluster/internal/delivery"
)

// applyAs applies a manifest as Flux does: on the server's side, with force.
func (f *fixture) applyAs(manager, manifest string) {
	for _, object := range f.objects(manifest).Objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		must(dynamic.NewForConfigOrDie(f.cluster.Config).Resource(resource).Namespace(object.GetNamespace()).
			Apply(f.Context(), object.GetName(), object, metav1.ApplyOptions{FieldManager: manager, Force: true}))
	}
}

func (f *fixture) patchDeployment(manager, patch string) {
	must(f.cluster.Client.AppsV1().Deployments(f.name).Patch(f.Context(), f.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: manager}))
}

func TestAManifestNeverTakesAFieldFromAnotherManager(t *testing.T) {
	f := newFixture(t)
	const manifest = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: NAME, labels: {ours: VALUE}}, spec: {replicas: 0, minReadySeconds: 1, selector: {matchLabels: {a: b}},
 template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: "app:VALUE", ports: [{containerPort: 80, name: VALUE}]}]}}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: {key: VALUE}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NAME}, provisioner: example.com/a, parameters: {cache: VALUE}}`
	apply := func(value string) string {
		objects := f.objects(strings.ReplaceAll(manifest, "VALUE", value)).Objects
		if err := f.client.ApplyObjects(t.Context(), objects, delivery.Everyone); err != nil {
			t.Fatal(err)
		}
		diff := must(f.client.PlanObjects(t.Context(), objects, delivery.Everyone))
		if len(diff.Fields) > 0 {
			t.Errorf("there is still a plan: %v", diff.Fields)
		}
		d, secret := f.deployment(), must(f.cluster.Client.CoreV1().Secrets(f.name).Get(t.Context(), f.name, metav1.GetOptions{}))
		container := d.Spec.Template.Spec.Containers[0]
		return fmt.Sprintln(d.Labels["ours"], container.Image, container.Ports[0].Name, d.Spec.MinReadySeconds, string(secret.Data["key"]), diff.Left)
	}
	f.applyAs("talos", strings.ReplaceAll(manifest, "VALUE", "zero"))
	f.want(apply("one"), "one app:one one 1 one []")

	f.applyAs("kustomize-controller", `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: NAME}, spec: {template: {spec: {containers: [{name: a, image: "app:flux", ports: [{containerPort: 80, name: flux}]}]}}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: NAME}, data: {key: Zmx1eA==}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NAME}, provisioner: example.com/a}`)
	f.patchDeployment("kubectl-edit", `{"spec":{"minReadySeconds":7}}`)
	f.want(apply("two"), "two app:flux flux 7 flux [", `containers[name="a"].image`, "kustomize-controller", "kubectl-edit",
		"StorageClass NAME differs from the file, but the whole object is left", `kubectl patch deployment.apps NAME -n NAME --type=merge -p '{"metadata":{"managedFields":[{}]}}'`)
	f.wantCache("one")

	f.patchDeployment("kubectl-patch", `{"metadata":{"managedFields":[{}]}}`)
	f.want(apply("three"), "three app:three three 1 flux [")
}

func TestAReleaseLeavesAToolItsFields(t *testing.T) {
	f := newFixture(t)
	f.apply(setOf(f.helm("{}")))
	f.patchDeployment("argocd-controller", `{"spec":{"replicas":0}}`)
	if plan := f.plan(setOf(f.helm("{}"))); !strings.HasPrefix(plan, "Deployment "+f.name+"/"+f.name+" differs from the file, but spec.replicas is left to argocd-controller") {
		t.Errorf("the plan is:\n%s", plan)
	}
	if err := planAndApply(t.Context(), f.client, setOf(f.helm("{tag: v2}"))); err != nil {
		t.Fatal(err)
	}
	if f.wantTag("v2"); *f.deployment().Spec.Replicas != 0 {
		t.Error("the upgrade took the replicas back")
	}
}
