package cluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/topology"
)

// killAfter cuts a run short as soon as it has done something to a subject.
func (r *rig) killAfter(t *testing.T, makePlan planFunc, subject string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, _, err := r.try(ctx, makePlan, func(e progress.Event) {
		if e.Subject == subject && e.State == progress.Done {
			cancel()
		}
	})
	wantError(t, err, "canceled")
}

func stepsAboutVolumes(plan *cluster.Plan) (lines []string) {
	for _, step := range plan.Steps {
		if step.Kind == change.Volume || step.Kind == change.Record {
			lines = append(lines, fmt.Sprint(step.Action, " ", step.Kind, ": ", step.Summary))
		}
	}
	return lines
}

func TestTheNextClusterOfItsNameInheritsTheKeptDisks(t *testing.T) {
	t.Parallel()
	ctx, shape := t.Context(), sandbox.FileOptions{ControlPlanes: 1, Workers: 1}
	r := newRig(t, sandbox.Options{}, shape).withSecrets(t)
	r.apply(t)
	for _, name := range []string{"db", "cache"} {
		_, err := r.kube().Run(ctx, sandbox.Workload{Namespace: "default", Name: name})
		must(t, err)
	}
	claim, err := r.kube().Client.CoreV1().PersistentVolumeClaims("default").Get(ctx, "db", metav1.GetOptions{})
	must(t, err)
	system, err := r.kube().Client.CoreV1().Namespaces().Get(ctx, "kube-system", metav1.GetOptions{})
	must(t, err)
	cache, err := r.kube().Volume(ctx, "default", "cache")
	must(t, err)

	r.killAfter(t, destroying, "volumes")
	same(t, "steps of the cluster that lives on", []string{"delete record: left by a destroy of this cluster, which runs again"}, stepsAboutVolumes(r.plan(t)))
	r.carryOut(t, destroying)
	must(t, r.Proxmox.RemoveVolume(cache.Host, cache.Storage+":"+cache.Name))

	other := shape
	other.Name = "other"
	same(t, "steps of another cluster", nil, stepsAboutVolumes(r.another(t, other).plan(t)))

	// On another machine, which has not even the secrets.
	r = r.another(t, shape)
	plan := r.plan(t)
	forget := "delete record: the earlier cluster's volumes, once this one has them"
	same(t, "steps", []string{"create volume: the earlier cluster's default/db, Released until it is recovered", forget}, stepsAboutVolumes(plan))
	contains(t, strings.Join(plan.Warnings, "\n"), "claim default/cache is gone")
	r.killAfter(t, (*cluster.Cluster).Plan, claim.Spec.VolumeName)
	plan, _ = r.apply(t)
	same(t, "steps after a kill", []string{forget}, stepsAboutVolumes(plan))

	volumes := r.kube().Client.CoreV1().PersistentVolumes()
	var pv *corev1.PersistentVolume
	eventually(t, "the volume to be Released", func(ctx context.Context) (err error) {
		if pv, err = volumes.Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{}); err == nil && pv.Status.Phase != corev1.VolumeReleased {
			err = fmt.Errorf("it is %s", pv.Status.Phase)
		}
		return err
	})
	var earlier corev1.PersistentVolumeClaim
	must(t, json.Unmarshal([]byte(pv.Annotations[topology.AnnotationEarlierClaim]), &earlier))
	same(t, "the claim's spec", claim.Spec, earlier.Spec)
	same(t, "claim, cluster and policy", []string{string(claim.UID), string(system.UID), "Retain"},
		[]string{string(pv.Spec.ClaimRef.UID), pv.Annotations[topology.AnnotationEarlierCluster], string(pv.Spec.PersistentVolumeReclaimPolicy)})

	// A destroy would carry it on, but not once it cannot read Kubernetes.
	c := r.open(t)
	plan, err = destroying(c, ctx)
	must(t, err)
	same(t, "steps of a destroy", []string{"create record: the claims of 1 kept disk, for the next cluster named lab"}, stepsAboutVolumes(plan))
	must(t, volumes.Delete(ctx, pv.Name, metav1.DeleteOptions{}))
	same(t, "steps once the volume is deleted", nil, r.plan(t).Steps)
	must(t, r.Proxmox.SetPower(r.vm(t, "lab-cp-1").VMID, false))
	_, err = c.Apply(ctx, plan)
	wantError(t, err, `"create record volumes" cannot be done`)
	plan, err = destroying(c, ctx)
	must(t, err)
	same(t, "a blind destroy warns", true, slices.ContainsFunc(plan.Warnings, func(w string) bool { return strings.Contains(w, "nothing records which claim") }))
}
