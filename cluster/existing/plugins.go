package existing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

// planPlugins plans a restart of each node plugin that started before its Node had
// the attachment limit. Mounted volumes stay mounted meanwhile.
func (p *planner) planPlugins(ctx context.Context) error {
	registered, err := p.kube.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing the CSINodes: %w", err)
	}
	limit := p.file.AttachmentLimit
	for _, node := range registered.Items {
		have := reportedLimit(&node)
		if limit == 0 || have == 0 || have == limit || !slices.ContainsFunc(p.matched, func(n matched) bool { return n.node.Name == node.Name }) {
			continue
		}
		p.add(change.Step{
			Action: change.Update, Kind: change.Kubernetes, Name: "csinode/" + node.Name,
			Summary: "restart the node plugin, which reads the attachment limit only as it starts",
			Fields:  []change.Field{{Path: "attachment limit", From: strconv.Itoa(have), To: strconv.Itoa(limit)}},
		}, func(ctx context.Context, onEvent progress.Func) error {
			return p.restartPlugin(ctx, node.Name, limit, onEvent)
		})
	}
	return nil
}

// reportedLimit is zero while the driver is not registered on the node.
func reportedLimit(node *storagev1.CSINode) int {
	for _, driver := range node.Spec.Drivers {
		if driver.Name == csi.DriverName && driver.Allocatable != nil && driver.Allocatable.Count != nil {
			return int(*driver.Allocatable.Count)
		}
	}
	return 0
}

func (c *clients) restartPlugin(ctx context.Context, node string, limit int, onEvent progress.Func) error {
	restarted := false
	what := fmt.Sprintf("the node plugin on %s to report an attachment limit of %d", node, limit)
	err := wait.For(ctx, c.file.Timeout.Std(), what, func(ctx context.Context) error {
		registered, err := c.kube.StorageV1().CSINodes().Get(ctx, node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		switch have := reportedLimit(registered); {
		case have == limit: // an upgrade may have replaced the pod already
			return nil
		case have != 0 && !restarted:
			restarted = true
			onEvent.Report(node, progress.Working, "restarting the node plugin")
			if err := c.deletePlugin(ctx, node); err != nil {
				return wait.Final(fmt.Errorf("restarting the node plugin on %s: %w", node, err))
			}
		}
		return errors.New("it has not registered again")
	})
	if err != nil {
		return err
	}
	onEvent.Report(node, progress.Done, "takes %d volumes", limit)
	return nil
}

func (c *clients) deletePlugin(ctx context.Context, node string) error {
	pods := c.kube.CoreV1().Pods(c.file.Namespace.Name)
	list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range list.Items {
		owner := metav1.GetControllerOf(&pod)
		if owner != nil && owner.Kind == "DaemonSet" && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			return strings.Contains(c.Image, "proxmox-csi-node") || c.Name == csi.ChartName+"-node"
		}) {
			if err := pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		}
	}
	return fmt.Errorf("it has no pod in namespace %s: set spec.namespace.name to the driver's", c.file.Namespace.Name)
}
