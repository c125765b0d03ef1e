package delivery

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/internal/chart"
)

func TestAClaimGoesWithTheObjectThatOwnsIt(t *testing.T) {
	claims := []corev1.PersistentVolumeClaim{
		{ObjectMeta: metav1.ObjectMeta{Namespace: "logs", Name: "retained"}},
		{ObjectMeta: metav1.ObjectMeta{Namespace: "logs", Name: "data", OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: "store"}}}},
	}
	for object, want := range map[string]string{
		"kind: StatefulSet\nmetadata: {name: store, namespace: logs}":  "logs/data",
		"kind: StatefulSet\nmetadata: {name: store, namespace: other}": "",
		"kind: StatefulSet\nmetadata: {name: cache, namespace: logs}":  "",
		"kind: Deployment\nmetadata: {name: store, namespace: logs}":   "",
	} {
		objects, err := chart.Parse("apiVersion: apps/v1\n"+object, "logs")
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := ownedClaim(claims, objects); got != want {
			t.Errorf("%s takes %q with it, want %q", object, got, want)
		}
	}
}

func TestAClaimGoesWithTheOwnerOfItsOwner(t *testing.T) {
	set, database := metav1.OwnerReference{Kind: "StatefulSet", Name: "store", UID: "1"}, metav1.OwnerReference{Kind: "Database", Name: "db", UID: "2"}
	get := func(_ context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		object.SetOwnerReferences([]metav1.OwnerReference{set, database}) // even in a circle
		return object, nil
	}
	objects, err := chart.Parse("apiVersion: example.com/v1\nkind: Database\nmetadata: {name: db, namespace: logs}", "logs")
	if err != nil {
		t.Fatal(err)
	}
	for owner, want := range map[metav1.OwnerReference]string{set: "logs/data", {Kind: "Pod", Name: "job", UID: "3"}: ""} {
		claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "logs", Name: "data", OwnerReferences: []metav1.OwnerReference{owner}}}
		err := addIndirectOwners(t.Context(), &claim, get)
		if got, _ := ownedClaim([]corev1.PersistentVolumeClaim{claim}, objects); got != want || err != nil {
			t.Errorf("through a %s it takes %q (%v), want %q", owner.Kind, got, err, want)
		}
	}
}
