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
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
)

var nodeFaults = []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable}

// controlPlaneProblems asks after what can fail while a control plane's Node stays Ready.
func (c *session) controlPlaneProblems(ctx context.Context, n *state.Node) (problems []string) {
	ctx, cancel := context.WithTimeout(ctx, observe.AskTimeout)
	defer cancel()
	if err := c.Talos.EtcdHealth(ctx, n.Target()); err != nil {
		problems = append(problems, err.Error())
	}
	for _, component := range kube.Components {
		switch pod, err := c.Kube.Component(ctx, component, n.Name()); {
		case apierrors.IsNotFound(err): // a patch can turn it off
		case err != nil:
			problems = append(problems, err.Error())
		case !pod.Ready:
			problems = append(problems, string(component)+" is not ready")
		}
	}
	return problems
}

// systemProblems checks the workloads that Talos installs, where the cluster has them.
func (c *session) systemProblems(ctx context.Context) (problems []string) {
	ctx, cancel := context.WithTimeout(ctx, observe.AskTimeout)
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
	dns, err := c.Kube.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, "coredns", metav1.GetOptions{})
	check("coredns", dns.Status.ReadyReplicas, max(dns.Status.Replicas, 1), err)
	for _, name := range []string{"kube-proxy", "kube-flannel"} {
		set, err := c.Kube.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if set.Status.NumberReady < set.Status.DesiredNumberScheduled {
			set.Status.DesiredNumberScheduled -= int32(kube.DownForMaintenance(ctx, c.Kube, set)) //nolint:gosec // a number of nodes
		}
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

// whyNotReady returns nil for a node that is up and has joined.
func whyNotReady(o *state.Cluster, n *state.Node) error {
	switch err := n.Healthy(); {
	case !n.Exists():
		return errors.New("it has no VM")
	case state.CheckConfigured(n) != nil:
		return state.CheckConfigured(n)
	case o.KubeErr != nil && n.Talos.Healthy() == nil:
		return errors.New("Talos is healthy, but Kubernetes cannot be asked") //nolint:staticcheck // a proper name
	case err != nil:
		return err
	case n.ControlPlane() && state.MemberOf(o.Members, n) == nil:
		return errors.New("it is no member of etcd")
	}
	return nil
}

// nodeProblems lists what is wrong with a node whether it is ready or not.
func nodeProblems(o *state.Cluster, n *state.Node) (problems []string) {
	add := func(is bool, problem string) {
		if is {
			problems = append(problems, problem)
		}
	}
	if n.Kube != nil {
		add(kube.Cordoned(n.Kube), "cordoned by an apply that has not finished")
		add(n.Kube.Spec.Unschedulable && !kube.Cordoned(n.Kube), "cordoned")
		for _, c := range n.Kube.Status.Conditions {
			add(c.Status == corev1.ConditionTrue && slices.Contains(nodeFaults, c.Type), string(c.Type))
		}
		add(slices.ContainsFunc(n.Kube.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }), "tainted out of service")
	}
	member := state.MemberOf(o.Members, n)
	add(member != nil && member.Learner, "it has no vote in etcd yet")
	add(n.At(marker.Leaving), "its removal has not finished")
	add(n.CidataLost, "its cidata ISO is missing, so its VM cannot start again")
	if n.Talos.Healthy() == nil {
		for _, service := range n.Talos.Services {
			add(service.Failing(), service.String())
		}
	}
	return problems
}

// clusterProblems lists what is wrong that belongs to no node of the cluster.
func clusterProblems(o *state.Cluster) []string {
	problems := o.UnknownMembers()
	for i, other := range o.KubeNodes {
		err := kube.NodeReady(&o.KubeNodes[i])
		if err != nil && !slices.ContainsFunc(o.Nodes, func(n *state.Node) bool { return n.Name() == other.Name }) {
			problems = append(problems, fmt.Sprintf("Node %s is not one of this cluster's VMs, and %v", other.Name, err))
		}
	}
	return problems
}
