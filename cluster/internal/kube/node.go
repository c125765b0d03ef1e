package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/cluster/change"
)

// The annotations on a Node that list what the file put there. What others
// added is left alone.
const (
	ownedLabels = "kubepve.dev/labels"
	ownedTaints = "kubepve.dev/taints"
)

const uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// NodeReady returns nil for a Node that is Ready and initialised.
func NodeReady(node *corev1.Node) error {
	if node == nil {
		return errors.New("its kubelet has not registered")
	}
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	if i < 0 {
		return errors.New("its kubelet has not reported")
	}
	if ready := node.Status.Conditions[i]; ready.Status != corev1.ConditionTrue {
		return fmt.Errorf("it is not Ready: %s", ready.Message)
	}
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitializedTaint }) {
		return errors.New("no cloud controller has initialised it")
	}
	return nil
}

// Node returns the named Node, or nil if there is none.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return node, nil
}

// DeleteNode deletes that very Node, and not a newer one of the same name.
func (c *Client) DeleteNode(ctx context.Context, node *corev1.Node) error {
	err := c.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(node.UID))})
	if apierrors.IsConflict(err) {
		return nil
	}
	return ignoreNotFound(err)
}

func (c *Client) updateNode(ctx context.Context, name string, change func(*corev1.Node)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 20 // controllers write often to a Node that is new or going down
	return retry.RetryOnConflict(backoff, func() error {
		node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		change(node)
		_, err = c.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

// Marks are the labels and taints that a Node should have. A kubelet may set
// only some labels, and taints only when it registers, so they go through the API.
type Marks struct {
	Labels map[string]string
	Taints []corev1.Taint
}

// Mark gives a Node the marks, and takes off those that it gave earlier.
func (c *Client) Mark(ctx context.Context, name string, marks Marks) error {
	return c.updateNode(ctx, name, marks.apply)
}

// Diff returns what Mark would change.
func (m Marks) Diff(node *corev1.Node) []change.Field {
	marked := node.DeepCopy()
	m.apply(marked)
	from, to := flatten(node), flatten(marked)
	all := maps.Clone(from)
	maps.Copy(all, to)
	var fields []change.Field
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if from[path] != to[path] {
			fields = append(fields, change.Field{Path: path, From: from[path], To: to[path]})
		}
	}
	return fields
}

func flatten(node *corev1.Node) map[string]string {
	flat := map[string]string{}
	for key, value := range node.Labels {
		flat["labels."+key] = fmt.Sprintf("%q", value)
	}
	for _, taint := range node.Spec.Taints {
		flat["taints."+taintID(taint)] = fmt.Sprintf("%q", taint.Value)
	}
	return flat
}

func (m Marks) apply(node *corev1.Node) {
	for key := range strings.SplitSeq(node.Annotations[ownedLabels], ",") {
		delete(node.Labels, key)
	}
	for key, value := range m.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, ownedLabels, strings.Join(slices.Sorted(maps.Keys(m.Labels)), ","))

	var wanted []string
	for _, taint := range m.Taints {
		wanted = append(wanted, taintID(taint))
	}
	ours := append(strings.Split(node.Annotations[ownedTaints], ","), wanted...)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(ours, taintID(t)) })
	node.Spec.Taints = append(node.Spec.Taints, m.Taints...)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, ownedTaints, strings.Join(wanted, ","))
}

func taintID(t corev1.Taint) string { return t.Key + ":" + string(t.Effect) }

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
