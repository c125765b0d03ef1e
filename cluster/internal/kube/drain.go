package kube

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubectl/pkg/drain"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/topology"
)

// cordonedBy marks a Node that a run took out of service, so that the next run
// finishes the job. Its value says whether somebody had cordoned it already.
const cordonedBy = "kubepve.dev/was-unschedulable"

// Cordon keeps new pods off a Node.
func (c *Client) Cordon(ctx context.Context, name string) error {
	return ignoreNotFound(c.updateNode(ctx, name, func(node *corev1.Node) {
		if !Cordoned(node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, cordonedBy, strconv.FormatBool(node.Spec.Unschedulable))
		}
		node.Spec.Unschedulable = true
	}))
}

// Uncordon undoes Cordon, and leaves a cordon that somebody else put up.
func (c *Client) Uncordon(ctx context.Context, name string) error {
	return ignoreNotFound(c.updateNode(ctx, name, func(node *corev1.Node) {
		if Cordoned(node) {
			node.Spec.Unschedulable = node.Annotations[cordonedBy] == "true"
			delete(node.Annotations, cordonedBy)
		}
		delete(node.Annotations, topology.AnnotationMaintenance)
	}))
}

// Cordoned reports whether Cordon has yet to be undone.
func Cordoned(node *corev1.Node) bool {
	return node != nil && metav1.HasAnnotation(node.ObjectMeta, cordonedBy)
}

// DrainOptions configures Drain.
type DrainOptions struct {
	Timeout time.Duration
	// OnBlocked is called when the reason for waiting changes.
	OnBlocked func(reason string)
}

// Drain evicts a cordoned Node's pods, as PodDisruptionBudgets allow, and waits
// until they are gone, or until the Node is not Ready and so would never end
// them. A pod that no controller would make again stops it.
func (c *Client) Drain(ctx context.Context, name string, opts DrainOptions) error {
	reported := ""
	return wait.For(ctx, opts.Timeout, "the pods to leave "+name, func(ctx context.Context) error {
		if node, err := c.Node(ctx, name); err != nil || NodeReady(node) != nil {
			return err
		}
		helper := &drain.Helper{
			Ctx: ctx, Client: c.Interface, Out: io.Discard, ErrOut: io.Discard,
			GracePeriodSeconds: -1, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, Force: true,
		}
		list, errs := helper.GetPodsForDeletion(name)
		if len(errs) > 0 {
			return errs[0]
		}
		pods := list.Pods()
		if bare := barePods(pods); len(bare) > 0 {
			return wait.Final(fmt.Errorf("%s runs pods that nothing would start again (%s): delete them, then try again", name, strings.Join(bare, ", ")))
		}
		if len(pods) == 0 {
			return nil
		}
		reason := fmt.Errorf("pod %s/%s is still there", pods[0].Namespace, pods[0].Name)
		for _, pod := range pods {
			if pod.DeletionTimestamp != nil {
				continue
			}
			if err := c.evict(ctx, pod); ignoreNotFound(err) != nil {
				reason = fmt.Errorf("pod %s/%s cannot be evicted: %w", pod.Namespace, pod.Name, err)
				if apierrors.IsTooManyRequests(err) && reason.Error() != reported {
					reported = reason.Error()
					opts.OnBlocked(reported)
				}
			}
		}
		return reason
	})
}

func (c *Client) evict(ctx context.Context, pod corev1.Pod) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	// A budget's refusal asks for a retry in ten seconds, which would hold up the other pods.
	return c.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
}

func barePods(pods []corev1.Pod) (names []string) {
	for _, pod := range pods {
		finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		if metav1.GetControllerOf(&pod) == nil && !finished && pod.DeletionTimestamp == nil {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names
}

// DeleteAttachments has a driver detach all its volumes from a Node whose machine is gone.
func (c *Client) DeleteAttachments(ctx context.Context, name, driver string) error {
	attachments := c.StorageV1().VolumeAttachments()
	list, err := attachments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, attachment := range list.Items {
		if attachment.Spec.NodeName != name || attachment.Spec.Attacher != driver {
			continue
		}
		err := attachments.Delete(ctx, attachment.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(attachment.UID))})
		if ignoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}

// DeclareDead tells Kubernetes that a Node's machine is off for good, so that
// it deletes the pods and detaches the volumes without waiting for the kubelet.
func (c *Client) DeclareDead(ctx context.Context, name string) error {
	taint := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}
	return ignoreNotFound(c.updateNode(ctx, name, func(node *corev1.Node) {
		if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}))
}
