package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Component is a static pod of a control plane.
type Component string

// The components, in the order in which they are upgraded.
const (
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
)

// Components lists them all.
var Components = []Component{APIServer, ControllerManager, Scheduler}

// ComponentPod is the mirror pod of a component on one node.
type ComponentPod struct {
	UID   types.UID
	Ready bool
	// Version is the image's tag without its "v".
	Version string
}

// Component returns what a node runs of a component.
func (c *Client) Component(ctx context.Context, component Component, node string) (ComponentPod, error) {
	pod, err := c.CoreV1().Pods(metav1.NamespaceSystem).Get(ctx, string(component)+"-"+node, metav1.GetOptions{})
	if err != nil {
		return ComponentPod{}, fmt.Errorf("%s: %w", component, err)
	}
	return ComponentPod{
		UID:     pod.UID,
		Version: imageVersion(pod.Spec.Containers[0].Image),
		Ready: slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}),
	}, nil
}

// HasFlannel reports whether the cluster has the Flannel that Talos installs.
func (c *Client) HasFlannel(ctx context.Context) (bool, error) {
	_, err := c.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "kube-flannel", metav1.GetOptions{})
	return err == nil, ignoreNotFound(err)
}

const kubeProxy = "kube-proxy"

// ProxyImage returns the image of kube-proxy, or "" in a cluster without it.
func (c *Client) ProxyImage(ctx context.Context) (string, error) {
	set, err := c.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, kubeProxy, metav1.GetOptions{})
	if err != nil {
		return "", ignoreNotFound(err)
	}
	return set.Spec.Template.Spec.Containers[0].Image, nil
}

// SetProxyImage starts a rollout of kube-proxy. Talos creates its DaemonSet
// from the machine config but never updates it.
func (c *Client) SetProxyImage(ctx context.Context, image string) error {
	patch := fmt.Sprintf(`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":%q}]`, image)
	_, err := c.AppsV1().DaemonSets(metav1.NamespaceSystem).Patch(ctx, kubeProxy, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// ProxyRolledOut returns nil once every kube-proxy pod is current and available.
func (c *Client) ProxyRolledOut(ctx context.Context) error {
	set, err := c.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, kubeProxy, metav1.GetOptions{})
	if err != nil {
		return err
	}
	s := set.Status
	if s.ObservedGeneration < set.Generation {
		return errors.New("the rollout has not begun")
	}
	if done := min(s.UpdatedNumberScheduled, s.NumberAvailable); done < s.DesiredNumberScheduled {
		return fmt.Errorf("%d of %d pods are updated and available", done, s.DesiredNumberScheduled)
	}
	return nil
}

func imageVersion(image string) string {
	image, _, _ = strings.Cut(image, "@")
	return strings.TrimPrefix(image[strings.LastIndex(image, ":")+1:], "v")
}
