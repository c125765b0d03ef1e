// Package kept records which claim each disk of a destroyed cluster belonged to,
// so that the next cluster of that name can inherit the disks. It contacts nothing.
package kept

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/topology"
)

// Record is the volumes of one cluster at one time.
type Record struct {
	// Cluster is the UID of its kube-system namespace.
	Cluster string    `json:"cluster"`
	Time    time.Time `json:"time"`
	// Volumes are as the next cluster is to create them.
	Volumes []corev1.PersistentVolume `json:"volumes"`
}

// Worth reports whether a volume is in a region and has a claim's name to record.
func Worth(v topology.Volume, region string) bool {
	return v.Region == region && v.PV.Spec.ClaimRef != nil
}

// New records the volumes that are [Worth] it.
func New(cluster, region string, now time.Time, pvs []corev1.PersistentVolume, claims []corev1.PersistentVolumeClaim) (Record, error) {
	record := Record{Cluster: cluster, Time: now.UTC().Truncate(time.Second)}
	claimOf := map[string]*corev1.PersistentVolumeClaim{}
	for i, claim := range claims {
		claimOf[claim.Namespace+"/"+claim.Name] = &claims[i]
	}
	for _, v := range topology.Volumes(pvs) {
		if !Worth(v, region) {
			continue
		}
		pv, err := record.released(v.PV, claimOf[ClaimName(v.PV)])
		if err != nil {
			return Record{}, err
		}
		record.Volumes = append(record.Volumes, pv)
	}
	return record, nil
}

// Merge adds the volumes that only earlier records of the same cluster have, as
// after etcd went back to a backup, unless their disks are gone.
func (r *Record) Merge(earlier []Stored, gone func(topology.Volume) bool) {
	own := slices.DeleteFunc(slices.Clone(earlier), func(s Stored) bool { return s.Cluster != r.Cluster })
	for _, v := range slices.DeleteFunc(Missing(own, r.Volumes), gone) {
		r.Volumes = append(r.Volumes, *v.PV)
	}
}

// ClaimName returns the namespace/name in a volume's claimRef.
func ClaimName(pv *corev1.PersistentVolume) string {
	return pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name
}

// released returns a copy of a volume that binds to nothing and is never deleted.
func (r Record) released(old *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) (corev1.PersistentVolume, error) {
	pv := corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: old.Name, Labels: maps.Clone(old.Labels), Annotations: map[string]string{}},
		Spec:       *old.Spec.DeepCopy(),
	}
	maps.Copy(pv.Annotations, old.Annotations)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	pv.Spec.ClaimRef.ResourceVersion = ""
	if pv.Spec.ClaimRef.UID == "" { // it was only reserved, and would bind to any claim of that name
		pv.Spec.ClaimRef.UID = old.UID
	}
	if !topology.Bound(claim, old) && stillInherited(old) {
		return pv, nil
	}
	released := r.Time
	if since := old.Status.LastPhaseTransitionTime; since != nil && old.Status.Phase == corev1.VolumeReleased {
		released = since.UTC()
	}
	pv.Annotations[topology.AnnotationEarlierCluster] = r.Cluster
	pv.Annotations[topology.AnnotationReclaimPolicy] = string(old.Spec.PersistentVolumeReclaimPolicy)
	pv.Annotations[topology.AnnotationReleased] = released.Format(time.RFC3339)
	delete(pv.Annotations, topology.AnnotationEarlierClaim)
	if !topology.Bound(claim, old) {
		return pv, nil
	}
	data, err := json.Marshal(corev1.PersistentVolumeClaim{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, Labels: claim.Labels, Annotations: claim.Annotations},
		Spec:       claim.Spec,
	})
	pv.Annotations[topology.AnnotationEarlierClaim] = string(data)
	return pv, err
}

// stillInherited reports whether a volume came from an earlier cluster, and has had no claim since.
func stillInherited(pv *corev1.PersistentVolume) bool {
	var claim corev1.PersistentVolumeClaim
	if err := json.Unmarshal([]byte(pv.Annotations[topology.AnnotationEarlierClaim]), &claim); err == nil && claim.UID != pv.Spec.ClaimRef.UID {
		return false
	}
	return pv.Annotations[topology.AnnotationEarlierCluster] != ""
}

// Missing returns the volumes of records that a cluster with the volumes have lacks,
// by name and by disk. Of two records that have one volume, the newer counts.
func Missing(records []Stored, have []corev1.PersistentVolume) (missing []topology.Volume) {
	names, handles := map[string]bool{}, map[string]bool{}
	for _, pv := range have {
		names[pv.Name] = true
	}
	for _, v := range topology.Volumes(have) {
		handles[v.String()] = true
	}
	for _, record := range slices.Backward(records) {
		for _, v := range topology.Volumes(record.Volumes) {
			if !names[v.PV.Name] && !handles[v.String()] {
				missing = append(missing, v)
			}
			names[v.PV.Name], handles[v.String()] = true, true
		}
	}
	return missing
}
