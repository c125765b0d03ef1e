package addons

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubejson "k8s.io/apimachinery/pkg/util/json"
)

// plainValues returns v as the maps, lists and scalars that a chart takes.
func plainValues(v any) (map[string]any, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("these are not chart values: %w", err)
	}
	var values map[string]any
	// This decoder keeps whole numbers whole.
	return values, kubejson.Unmarshal(data, &values)
}

// overlay lays extra over base as Helm lays one values file over another: maps
// merge, and all else is replaced. A null is kept, to unset the chart's default.
func overlay(base, extra map[string]any) map[string]any {
	merged := map[string]any{}
	for key, value := range base {
		merged[key] = runtime.DeepCopyJSONValue(value)
	}
	for key, value := range extra {
		under, underIsMap := merged[key].(map[string]any)
		if over, overIsMap := value.(map[string]any); underIsMap && overIsMap {
			merged[key] = overlay(under, over)
		} else {
			merged[key] = runtime.DeepCopyJSONValue(value)
		}
	}
	return merged
}

const (
	controlPlane  = "node-role.kubernetes.io/control-plane"
	uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
)

func onControlPlanes() map[string]string { return map[string]string{controlPlane: ""} }

// tolerate matches taints by key alone, and every taint for an empty key. A
// toleration that compares values misses "uninitialized", whose value is "true".
func tolerate(keys ...string) []corev1.Toleration {
	var tolerations []corev1.Toleration
	for _, key := range keys {
		tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return tolerations
}
