package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/podfit"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

// checkPodsCanFollow refuses a move after which a pod could run nowhere.
func (s *survey) checkPodsCanFollow(ctx context.Context, moves map[string]*move) error {
	core := s.client.kube.CoreV1()
	nodes, errNodes := core.Nodes().List(ctx, metav1.ListOptions{})
	pods, err := core.Pods("").List(ctx, metav1.ListOptions{})
	if err := errors.Join(errNodes, err); err != nil {
		return fmt.Errorf("looking for a node that can run the pods: %w", err)
	}
	// after returns a claim's volume as it will be.
	after := func(claim string) *corev1.PersistentVolume {
		if m := moves[claim]; m != nil {
			return m.after
		}
		return s.volumeOf(s.claims[claim])
	}

	var problems []error
	checked := map[string]bool{}
	for _, claim := range slices.Sorted(maps.Keys(moves)) {
		namespace, _ := split(claim)
		if checked[namespace] {
			continue
		}
		checked[namespace] = true
		var existing []string
		for _, one := range s.claims {
			if one.Namespace == namespace {
				existing = append(existing, one.Name)
			}
		}
		groups, err := s.client.workloads(namespace).MountedTogether(ctx, existing)
		if err != nil {
			return err
		}
		for _, group := range groups {
			problems = append(problems, leftBehind(namespace, group, moves, after))
		}
	}
	if err := errors.Join(slices.CompactFunc(problems, func(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) })...); err != nil {
		return err
	}

	moving := func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(workload.ClaimsOf(pod.Spec), func(name string) bool { return moves[key(pod.Namespace, name)] != nil })
	}
	fit, followers := podfit.New(nodes.Items, pods.Items, moving)
	used := map[string]bool{}
	for _, pod := range followers {
		var volumes []*corev1.PersistentVolume
		for _, name := range workload.ClaimsOf(pod.Spec) {
			volumes, used[key(pod.Namespace, name)] = append(volumes, after(key(pod.Namespace, name))), true
		}
		if err := fit.Place(pod, volumes); err != nil {
			problems = append(problems, fmt.Errorf("pod %s/%s could not run after the move: %w", pod.Namespace, pod.Name, err))
		}
	}
	for _, claim := range slices.Sorted(maps.Keys(moves)) {
		if m := moves[claim]; !used[claim] && !m.target.Shared() && !s.hasNode(ctx, m.target.Zone) {
			problems = append(problems, fmt.Errorf("claim %s: no node runs on %s, so no pod could use it there", claim, m.target.Zone))
		}
	}
	return errors.Join(problems...)
}

// leftBehind objects if the claims of one pod would have no host in common.
func leftBehind(namespace string, group []string, moves map[string]*move, after func(string) *corev1.PersistentVolume) error {
	i := slices.IndexFunc(group, func(name string) bool {
		m := moves[key(namespace, name)]
		return m != nil && !m.target.Shared()
	})
	if i < 0 {
		return nil
	}
	m := moves[key(namespace, group[i])]
	staying := slices.DeleteFunc(slices.Clone(group), func(name string) bool {
		pv := after(key(namespace, name))
		if pv == nil {
			return true
		}
		if handle, err := csi.HandleOf(pv); err == nil && !handle.Shared() {
			return handle.Zone == m.target.Zone
		}
		return csi.Zones(pv) == nil || slices.Contains(csi.Zones(pv), m.target.Zone)
	})
	if len(staying) == 0 {
		return nil
	}
	slices.Sort(staying)
	return fmt.Errorf("a pod mounts %s together with %s, which cannot be used on %s; move them together", m.key, words.List(staying, "and"), m.target.Zone)
}
