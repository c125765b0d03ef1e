package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubepve/kubepve/internal/podfit"
	"github.com/kubepve/kubepve/topology"
)

// NoteMaintenance says on a cordoned Node for which host it is off. Uncordon takes the note away.
func (c *Client) NoteMaintenance(ctx context.Context, name, host string) error {
	return ignoreNotFound(c.updateNode(ctx, name, func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, topology.AnnotationMaintenance, host)
	}))
}

// DownForMaintenance counts the pods that a DaemonSet still wants on Nodes in
// maintenance, and that are not ready. What cannot be read counts as none.
func DownForMaintenance(ctx context.Context, client kubernetes.Interface, set metav1.Object) (count int) {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0
	}
	for _, node := range nodes.Items {
		if node.Annotations[topology.AnnotationMaintenance] == "" {
			continue
		}
		pods, err := client.CoreV1().Pods(set.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err == nil && slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
			return metav1.IsControlledBy(&pod, set) && !ready && podfit.Untolerated(node.Spec.Taints, &pod) == nil
		}) {
			count++
		}
	}
	return count
}
