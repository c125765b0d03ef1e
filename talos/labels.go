package talos

import (
	"slices"
	"strings"
)

// kubeletLabels are the labels in Kubernetes' own namespaces that the
// NodeRestriction admission plugin lets a kubelet set.
var kubeletLabels = []string{
	"kubernetes.io/hostname", "kubernetes.io/arch", "kubernetes.io/os",
	"beta.kubernetes.io/arch", "beta.kubernetes.io/os", "beta.kubernetes.io/instance-type",
	"failure-domain.beta.kubernetes.io/region", "failure-domain.beta.kubernetes.io/zone",
	"topology.kubernetes.io/region", "topology.kubernetes.io/zone",
}

// WorkerMaySetLabel reports whether a worker may put a label on its own Node.
// Kubernetes refuses most under kubernetes.io and k8s.io, such as
// node-role.kubernetes.io/worker, and one refused label stops all of a worker's
// others. Set those through the Kubernetes API.
func WorkerMaySetLabel(key string) bool {
	prefix, _, ok := strings.Cut(key, "/")
	under := func(domain string) bool { return prefix == domain || strings.HasSuffix(prefix, "."+domain) }
	if !ok || !under("kubernetes.io") && !under("k8s.io") {
		return true
	}
	return under("kubelet.kubernetes.io") || under("node.kubernetes.io") || slices.Contains(kubeletLabels, key)
}
