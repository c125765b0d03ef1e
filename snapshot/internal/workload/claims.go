package workload

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Claims returns the names of a workload's claims. The workload is named as for
// kubectl, as in statefulset/db. A StatefulSet's claims are picked from
// existing, so that those of replicas that are scaled away are among them.
func (n Namespace) Claims(ctx context.Context, workload string, existing []string) ([]string, error) {
	kind, name, _ := strings.Cut(workload, "/")
	if name == "" {
		return nil, fmt.Errorf("%q names no workload; write it as statefulset/NAME", workload)
	}
	template, perReplica, err := n.templates(ctx, strings.TrimSuffix(strings.ToLower(kind), ".apps"), name)
	if err != nil {
		return nil, fmt.Errorf("%s in namespace %s: %w", workload, n.Name, err)
	}
	// A claim template hides the pod template's volume of the same name.
	template.Volumes = slices.DeleteFunc(template.Volumes, func(v corev1.Volume) bool {
		return slices.ContainsFunc(perReplica, func(c corev1.PersistentVolumeClaim) bool { return c.Name == v.Name })
	})
	claims := ClaimsOf(template)
	for _, replica := range replicaClaims(name, perReplica, existing) {
		claims = append(claims, replica...)
	}
	if len(claims) == 0 {
		return nil, fmt.Errorf("%s in namespace %s has no claims", workload, n.Name)
	}
	return claims, nil
}

func (n Namespace) templates(ctx context.Context, kind, name string) (corev1.PodSpec, []corev1.PersistentVolumeClaim, error) {
	api, get := n.Kube.AppsV1(), metav1.GetOptions{}
	switch kind {
	case "statefulset", "statefulsets", "sts":
		set, err := api.StatefulSets(n.Name).Get(ctx, name, get)
		return set.Spec.Template.Spec, set.Spec.VolumeClaimTemplates, err
	case "deployment", "deployments", "deploy":
		found, err := api.Deployments(n.Name).Get(ctx, name, get)
		return found.Spec.Template.Spec, nil, err
	case "daemonset", "daemonsets", "ds":
		set, err := api.DaemonSets(n.Name).Get(ctx, name, get)
		return set.Spec.Template.Spec, nil, err
	case "replicaset", "replicasets", "rs":
		set, err := api.ReplicaSets(n.Name).Get(ctx, name, get)
		return set.Spec.Template.Spec, nil, err
	}
	return corev1.PodSpec{}, nil, fmt.Errorf("the kind %q is not statefulset, deployment, daemonset or replicaset; name the claims or select them by label", kind)
}

// DeletedClaim returns a claim of the pod that is being deleted, or "".
// Kubernetes holds that off only for as long as the pod is there.
func (n Namespace) DeletedClaim(ctx context.Context, pod *corev1.Pod) (string, error) {
	for _, name := range ClaimsOf(pod.Spec) {
		claim, err := n.Kube.CoreV1().PersistentVolumeClaims(n.Name).Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
		case err != nil:
			return "", fmt.Errorf("reading claim %s/%s: %w", n.Name, name, err)
		case claim.DeletionTimestamp != nil:
			return name, nil
		}
	}
	return "", nil
}

// MountedTogether returns the claims of each pod, and of each that a Deployment,
// StatefulSet or CronJob would make, since those often have none at the moment.
// A caller who may not list the workloads gets the pods alone.
func (n Namespace) MountedTogether(ctx context.Context, existing []string) ([][]string, error) {
	pods, err := n.Pods(ctx)
	var groups [][]string
	for _, pod := range pods {
		if !ended(pod) {
			groups = append(groups, ClaimsOf(pod.Spec))
		}
	}
	if deployments, err := n.Kube.AppsV1().Deployments(n.Name).List(ctx, metav1.ListOptions{}); err == nil {
		for _, deployment := range deployments.Items {
			groups = append(groups, ClaimsOf(deployment.Spec.Template.Spec))
		}
	}
	if sets, err := n.Kube.AppsV1().StatefulSets(n.Name).List(ctx, metav1.ListOptions{}); err == nil {
		for _, set := range sets.Items {
			groups = slices.AppendSeq(groups, maps.Values(replicaClaims(set.Name, set.Spec.VolumeClaimTemplates, existing)))
		}
	}
	if jobs, err := n.Kube.BatchV1().CronJobs(n.Name).List(ctx, metav1.ListOptions{}); err == nil {
		for _, job := range jobs.Items {
			groups = append(groups, ClaimsOf(job.Spec.JobTemplate.Spec.Template.Spec))
		}
	}
	return groups, err
}

// replicaClaims picks a StatefulSet's claims from existing, by ordinal.
func replicaClaims(set string, templates []corev1.PersistentVolumeClaim, existing []string) map[string][]string {
	claims := map[string][]string{}
	for _, template := range templates {
		for _, claim := range existing {
			ordinal, found := strings.CutPrefix(claim, template.Name+"-"+set+"-")
			if _, err := strconv.ParseUint(ordinal, 10, 32); found && err == nil {
				claims[ordinal] = append(claims[ordinal], claim)
			}
		}
	}
	return claims
}
