package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
)

// whyNotReady returns nil for a node that is up and has joined.
func (o *observation) whyNotReady(n *node) error {
	switch err := n.healthy(); {
	case !n.exists():
		return errors.New("it has no VM")
	case configured(n) != nil:
		return configured(n)
	case o.kubeErr != nil && n.talos.Healthy() == nil:
		return errors.New("Talos is healthy, but Kubernetes cannot be asked") //nolint:staticcheck // a proper name
	case err != nil:
		return err
	case n.controlPlane() && memberOf(o.members, n) == nil:
		return errors.New("it is no member of etcd")
	}
	return nil
}

// nodeProblems lists what is wrong with a node whether it is ready or not.
func (o *observation) nodeProblems(n *node) (problems []string) {
	add := func(is bool, problem string) {
		if is {
			problems = append(problems, problem)
		}
	}
	if n.kube != nil {
		add(kube.Cordoned(n.kube), "cordoned by an apply that has not finished")
		add(n.kube.Spec.Unschedulable && !kube.Cordoned(n.kube), "cordoned")
		for _, c := range n.kube.Status.Conditions {
			add(c.Status == corev1.ConditionTrue && slices.Contains(nodeFaults, c.Type), string(c.Type))
		}
		add(slices.ContainsFunc(n.kube.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }), "tainted out of service")
	}
	member := memberOf(o.members, n)
	add(member != nil && member.Learner, "it has no vote in etcd yet")
	add(n.at(marker.Leaving), "its removal has not finished")
	add(n.cidataLost, "its cidata ISO is missing, so its VM cannot start again")
	if n.talos.Healthy() == nil {
		for _, service := range n.talos.Services {
			add(service.Failing(), service.String())
		}
	}
	return problems
}

var nodeFaults = []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable}

// controlPlaneProblems asks after what can fail while a control plane's Node stays Ready.
func (c *clients) controlPlaneProblems(ctx context.Context, n *node) (problems []string) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if err := c.talos.EtcdHealth(ctx, n.target()); err != nil {
		problems = append(problems, err.Error())
	}
	for _, component := range kube.Components {
		switch pod, err := c.kube.Component(ctx, component, n.name()); {
		case apierrors.IsNotFound(err): // a patch can turn it off
		case err != nil:
			problems = append(problems, err.Error())
		case !pod.Ready:
			problems = append(problems, string(component)+" is not ready")
		}
	}
	return problems
}

// clusterProblems lists what is wrong that belongs to no node of the cluster.
func (o *observation) clusterProblems() []string {
	problems := o.strangers()
	for i, other := range o.kubeNodes {
		err := kube.NodeReady(&o.kubeNodes[i])
		if err != nil && !slices.ContainsFunc(o.nodes, func(n *node) bool { return n.name() == other.Name }) {
			problems = append(problems, fmt.Sprintf("Node %s is not one of this cluster's VMs, and %v", other.Name, err))
		}
	}
	return problems
}

// systemProblems checks the workloads that Talos installs, where the cluster has them.
func (c *clients) systemProblems(ctx context.Context) (problems []string) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	check := func(name string, ready, wanted int32, err error) {
		switch {
		case apierrors.IsNotFound(err):
		case err != nil:
			problems = append(problems, fmt.Sprintf("reading %s: %v", name, err))
		case ready < wanted:
			problems = append(problems, fmt.Sprintf("%s has %d of %d pods ready", name, ready, wanted))
		}
	}
	dns, err := c.kube.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, "coredns", metav1.GetOptions{})
	check("coredns", dns.Status.ReadyReplicas, max(dns.Status.Replicas, 1), err)
	for _, name := range []string{"kube-proxy", "kube-flannel"} {
		set, err := c.kube.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		check(name, set.Status.NumberReady, set.Status.DesiredNumberScheduled, err)
	}
	return problems
}

// checkExpiry reports certificate authorities that have expired, and warns 90 days ahead.
func (s *Status) checkExpiry(expiries map[string]time.Time, now time.Time) {
	for _, name := range slices.Sorted(maps.Keys(expiries)) {
		switch end := expiries[name]; {
		case end.Before(now):
			s.Problems = append(s.Problems, fmt.Sprintf("the %s CA expired on %s", name, end.Format(time.DateOnly)))
		case end.Before(now.AddDate(0, 0, 90)):
			s.Warnings = append(s.Warnings, fmt.Sprintf("the %s CA expires on %s", name, end.Format(time.DateOnly)))
		}
	}
}
