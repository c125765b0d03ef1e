package delivery

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
