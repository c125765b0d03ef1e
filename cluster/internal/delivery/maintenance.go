package delivery

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/internal/kube"
)

// excuseMaintenance counts a DaemonSet's pods on nodes in maintenance as ready.
// Only one that tolerates every taint is still expected to run there.
func (c *Client) excuseMaintenance(ctx context.Context, live *unstructured.Unstructured) *unstructured.Unstructured {
	desired, _, _ := unstructured.NestedInt64(live.Object, "status", "desiredNumberScheduled")
	available, _, _ := unstructured.NestedInt64(live.Object, "status", "numberAvailable")
	if live.GetKind() != "DaemonSet" || available >= desired {
		return live
	}
	excused := int64(kube.DownForMaintenance(ctx, c.kube, live))
	for _, field := range []string{"numberReady", "numberAvailable"} {
		count, _, _ := unstructured.NestedInt64(live.Object, "status", field)
		_ = unstructured.SetNestedField(live.Object, min(count+excused, desired), "status", field) // status is a map: desired was read from it
	}
	return live
}
