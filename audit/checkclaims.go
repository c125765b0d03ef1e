package audit

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubepve/kubepve/topology"
)

// driverPatience is how long the driver may take to make or to delete a volume.
const driverPatience = 5 * time.Minute

// isBeingDeleted recognises a volume whose disk may rightly be gone already.
func (v *volume) isBeingDeleted() bool {
	return v.pv.Status.Phase == corev1.VolumeReleased && v.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func checkReleased(e *examination) {
	boundTo := map[string]string{}
	for i := range e.claims {
		boundTo[claimKey(&e.claims[i])] = e.claims[i].Spec.VolumeName
	}
	for _, v := range e.volumes {
		status, ref := v.pv.Status, v.pv.Spec.ClaimRef
		if ref == nil {
			continue
		}
		claim := ref.Namespace + "/" + ref.Name
		elsewhere := boundTo[claim] != "" && boundTo[claim] != v.pv.Name
		recent := status.LastPhaseTransitionTime != nil && e.now.Sub(status.LastPhaseTransitionTime.Time) < driverPatience
		released := status.Phase == corev1.VolumeReleased || status.Phase == corev1.VolumeFailed
		if !released && (!elsewhere || status.Phase == corev1.VolumeBound) || v.isBeingDeleted() && recent {
			continue
		}
		f := Finding{
			Severity: Warning, Subject: v.pv.Name, Summary: "the volume has lost its claim, and keeps its disk",
			Evidence: []string{
				fmt.Sprintf("it is %s, with the reclaim policy %s and the disk %s", status.Phase, v.pv.Spec.PersistentVolumeReclaimPolicy, v.id()),
				fmt.Sprintf("its claim was %s; the command offers it to a new claim of that name", claim),
			},
		}
		name := ref.Name
		if elsewhere {
			for name += "-old"; boundTo[ref.Namespace+"/"+name] != ""; {
				name += "-old"
			}
			f.Summary = "the volume is reserved for a claim that is bound to another, so its data is not in use"
			f.Evidence[1] = fmt.Sprintf("claim %s is bound to %s; the command offers this volume to a new claim named %s", claim, boundTo[claim], name)
		}
		// Without Retain, the disk would go with a claim that was made only to look at it.
		f.Mend = e.commands.Kubectl("patch", "pv", v.pv.Name, "-p",
			fmt.Sprintf(`{"spec":{"persistentVolumeReclaimPolicy":"Retain","claimRef":{"name":%q,"uid":null,"resourceVersion":null}}}`, name))
		if _, exists := boundTo[claim]; !exists && !v.isBeingDeleted() {
			again := e.commands.Plugin("recover", "-n", ref.Namespace, ref.Name, "--from-volume", v.pv.Name)
			if v.pv.Annotations[topology.AnnotationEarlierCluster] == "" {
				f.Evidence = append(f.Evidence, "to make the claim again instead: "+again)
			} else {
				f.Summary, f.Mend = "the volume is from an earlier cluster, and has not been recovered", again
				f.Evidence[1] = fmt.Sprintf("its claim was %s; the command makes that again", claim)
			}
		}
		e.found(f)
	}
}

func checkClaims(e *examination) {
	pods := e.podsByClaim()
	for i := range e.claims {
		claim := &e.claims[i]
		if e.classOf(claim) == nil {
			continue
		}
		f := Finding{Severity: Error, Subject: claimKey(claim), Mend: e.commands.Kubectl("describe", "pvc", "-n", claim.Namespace, claim.Name)}
		waiting := slices.IndexFunc(pods[f.Subject], func(pod *corev1.Pod) bool { return e.now.Sub(pod.CreationTimestamp.Time) > driverPatience })
		switch age := e.now.Sub(claim.CreationTimestamp.Time); {
		case claim.Status.Phase == corev1.ClaimLost:
			f.Summary = "the claim has lost its volume"
			f.Evidence = []string{fmt.Sprintf("PersistentVolume %s has been deleted, or bound to another claim", claim.Spec.VolumeName)}
		case claim.Status.Phase == corev1.ClaimPending && waiting >= 0 && age > driverPatience:
			f.Severity, f.Summary = Warning, "a pod waits for the claim, which gets no volume"
			f.Evidence = []string{fmt.Sprintf("it has been Pending for %s, and pod %s uses it", duration.HumanDuration(age), pods[f.Subject][waiting].Name)}
		default:
			continue
		}
		e.found(f)
	}
}
