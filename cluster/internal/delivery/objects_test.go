package delivery_test

import (
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
)

func TestAnInlineAddonIsUpdatedThoughTalosOnlyCreates(t *testing.T) {
	f := newFixture(t)
	old := setOf(f.addon(spec.DeliveryInline, "{hostname: one, service: true, storageClass: [{name: NAME, cache: none}]}"))
	manifest := must((&chart.Loader{}).Inline(t.Context(), old, "1.34.3"))[0]
	for _, object := range must(chart.Parse(manifest.Contents, "default")) {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		must(dynamic.NewForConfigOrDie(f.cluster.Config).Resource(resource).Namespace(object.GetNamespace()).
			Create(t.Context(), object, metav1.CreateOptions{FieldManager: "talos"}))
	}
	before := f.deployment().Generation
	f.want(f.plan(old), "take its objects over from Talos")
	if f.apply(old); f.deployment().Generation != before {
		t.Error("taking the Deployment over changed it")
	}

	set := setOf(f.addon(spec.DeliveryInline, "{tag: v2, storageClass: [{name: NAME, cache: writeback}]}"))
	f.want(f.plan(set), "containers[0].image: registry.example.com/app:v1 -> registry.example.com/app:v2", "spec.hostname: one -> ",
		"Service NAME/NAME: present -> ", "StorageClass NAME: parameters.cache: none -> writeback", "StorageClass NAME is replaced")
	f.apply(set)
	f.wantTag("v2")
	f.wantCache("writeback")
	if hostname := f.deployment().Spec.Template.Spec.Hostname; hostname != "" {
		t.Errorf("the hostname %s is still set", hostname)
	}
	if _, err := f.cluster.Client.CoreV1().Services(f.name).Get(t.Context(), f.name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the Service: %v", err)
	}
	if status := must(f.client.Status(t.Context(), set))[0]; !status.Ready {
		t.Errorf("status: %+v", status)
	}
}

func TestAnAddonByURLGetsItsClassesAndNoChart(t *testing.T) {
	f := newFixture(t)
	a := f.addon(spec.DeliveryURL, "{}")
	a.Chart.Path = "testdata/missing"
	a.Classes = f.objects("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NAME}, provisioner: csi.proxmox.sinextra.dev, parameters: {cache: none}}").Objects
	f.apply(setOf(a))
	f.wantCache("none")
	f.want(fmt.Sprint(must(f.client.Status(t.Context(), setOf(a)))), "it is not installed")
}

func TestAnotherProvisionersClassIsNeverReplaced(t *testing.T) {
	f := newFixture(t)
	class := func(provisioner, cache string) error {
		return f.client.ApplyObjects(t.Context(), f.objects(
			"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NAME}, provisioner: "+provisioner+", parameters: {cache: "+cache+"}}").Objects, delivery.Tools)
	}
	if err := class("nfs.example.com", "none"); err != nil {
		t.Fatal(err)
	}
	f.want(fmt.Sprint(class("csi.proxmox.sinextra.dev", "writeback")), "is a class of nfs.example.com")
	f.want(fmt.Sprint(class("nfs.example.com", `x, "": invalid`)), "trying out StorageClass")
	f.wantCache("none")
}

func TestLabelsThatOthersAddAreLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.apply(setOf(f.objects("{apiVersion: v1, kind: Namespace, metadata: {name: NAME, labels: {team: a, old: x}}}")))
	namespaces := f.cluster.Client.CoreV1().Namespaces()
	must(namespaces.Patch(t.Context(), f.name, types.MergePatchType, []byte(`{"metadata":{"labels":{"theirs":"y"}}}`), metav1.PatchOptions{}))
	f.apply(setOf(f.objects("{apiVersion: v1, kind: Namespace, metadata: {name: NAME, labels: {team: b}}}")))
	if labels := must(namespaces.Get(t.Context(), f.name, metav1.GetOptions{})).Labels; labels["team"] != "b" || labels["theirs"] != "y" || labels["old"] != "" {
		t.Errorf("labels: %v", labels)
	}
	f.wantHistory("[{deployed}]")
}

func TestAnExternalSecretWithoutItsOperatorIsPutOffOrRefused(t *testing.T) {
	f := newFixture(t)
	set := setOf(f.objects("{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: luks}}"))
	if err := planAndApply(t.Context(), f.client, set); err != nil {
		t.Fatal(err)
	}
	f.want(f.plan(set), "external-secrets.io/v1, which the cluster does not serve", "until then it is left out")
	f.client = must(delivery.New(f.cluster.Config, nil, delivery.Options{RequireKinds: true}))
	f.want(f.plan(set), "error: ", "does not serve")
}

func TestAJobThatChangesIsMadeAnew(t *testing.T) {
	f := newFixture(t)
	for _, tag := range []string{"v1", "v2"} {
		f.apply(setOf(f.objects("{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {suspend: true, template: {spec: " +
			"{restartPolicy: Never, containers: [{name: a, image: 'registry.example.com/a:" + tag + "'}]}}}}")))
	}
}
