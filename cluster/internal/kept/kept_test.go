package kept_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster/internal/kept"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

var noon = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)

func bound(n int) (pvs []corev1.PersistentVolume, claims []corev1.PersistentVolumeClaim) {
	for i := range n {
		uid := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, i)).String()
		claim := corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("data-db-", i), UID: types.UID(uid), Labels: map[string]string{"app": "db"}},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "pvc-" + uid},
		}
		pv := corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + uid, UID: "pv", Finalizers: []string{"kubernetes.io/pv-protection"}}}
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: csi.DriverName, VolumeHandle: "home/pve1/data/vm-9999-pvc-" + uid}
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Status.Phase = corev1.PersistentVolumeReclaimDelete, corev1.VolumeBound
		pvs, claims = append(pvs, pv), append(claims, claim)
	}
	return pvs, claims
}

func record(t *testing.T, cluster string, now time.Time, pvs []corev1.PersistentVolume, claims []corev1.PersistentVolumeClaim) kept.Record {
	t.Helper()
	r, err := kept.New(cluster, "home", now, pvs, claims)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func users(t *testing.T, r kept.Record, name string) []proxmox.User {
	t.Helper()
	all, err := r.Users(name)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestAThousandVolumesComeBackOnlyToTheirNameAndOnlyWhole(t *testing.T) {
	pvs, claims := bound(1000)
	want, name := record(t, "old", noon, pvs, claims), strings.Repeat("n", 63)
	all := users(t, want, name)
	for _, user := range all {
		if len(user.Comment) > 2048 || len(user.ID) > 64 || !user.Disabled {
			t.Fatalf("Proxmox would refuse, or let in, %+v", user)
		}
	}
	slices.Reverse(all)
	if found, err := kept.Find(all, name); err != nil || len(found) != 1 || !cmp.Equal(want, found[0].Record) {
		t.Errorf("found %d records, or another one: %v", len(found), err)
	}
	if found, err := kept.Find(all, name[1:]); err != nil || len(found) > 0 {
		t.Errorf("another cluster found %d records: %v", len(found), err)
	}
	if found, err := kept.Find(all[1:], name); err != nil || found[0].Whole || len(found[0].Volumes) > 0 {
		t.Errorf("a part counts as a record: %v", err)
	}
	for range 8000 {
		claims[0].Labels[uuid.NewString()] = ""
	}
	if _, err := record(t, "old", noon, pvs, claims).Users(name); !errors.Is(err, kept.ErrTooLarge) {
		t.Errorf("a huge record gave %v", err)
	}
}

func TestAVolumeKeepsItsLastClaimAndTime(t *testing.T) {
	pvs, claims := bound(3)
	pvs[1].Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased, LastPhaseTransitionTime: &metav1.Time{Time: noon.Add(-time.Hour)}}
	claims[1].UID = "made again"
	pvs[2].Spec.CSI.VolumeHandle = "away/pve1/data/vm-9999-pvc-1"
	facts := func(r kept.Record) (lines []string) {
		for _, pv := range r.Volumes {
			a := pv.Annotations
			lines = append(lines, fmt.Sprintln(pv.Spec.PersistentVolumeReclaimPolicy, a[topology.AnnotationReclaimPolicy], a[topology.AnnotationEarlierCluster],
				a[topology.AnnotationReleased], strings.Contains(a[topology.AnnotationEarlierClaim], `"app":"db"`), pv.Finalizers))
		}
		return lines
	}
	first := record(t, "first", noon, pvs, claims)
	want := []string{"Retain Delete first 2026-01-05T12:00:00Z true []\n", "Retain Delete first 2026-01-05T11:00:00Z false []\n"}
	if diff := cmp.Diff(want, facts(first)); diff != "" {
		t.Error(diff)
	}
	// The second cluster recovers one of them, and leaves the other as it came.
	first.Volumes[1].Spec.ClaimRef.UID = claims[1].UID
	want[1] = "Retain Retain second 2026-01-05T13:00:00Z true []\n"
	if diff := cmp.Diff(want, facts(record(t, "second", noon.Add(time.Hour), first.Volumes, claims[1:]))); diff != "" {
		t.Error(diff)
	}
}

func TestARecordThatCannotBeTrustedIsRefused(t *testing.T) {
	pvs, claims := bound(1)
	edited := func(old, replacement string) []proxmox.User {
		all := users(t, record(t, "old", noon, pvs, claims), "lab")
		all[0].Comment = strings.Replace(all[0].Comment, old, replacement, 1)
		return all
	}
	for want, all := range map[string][]proxmox.User{
		"format 2, and this kubepve knows only 1": edited("/v1", "/v2"),
		"are damaged":                      edited("H4sI", "H4sIAAAA"),
		"no released volume of the driver": users(t, kept.Record{Volumes: pvs}, "lab"),
	} {
		if _, err := kept.Find(all, "lab"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFormat1StillOpens(t *testing.T) {
	pvs, claims := bound(10)
	data, err := os.ReadFile("testdata/format1.json")
	var all []proxmox.User
	if err = errors.Join(err, json.Unmarshal(data, &all)); err != nil {
		t.Fatal(err)
	}
	found, err := kept.Find(all, "lab")
	if err != nil {
		t.Fatal(err)
	}
	missing := kept.Missing(found, pvs[1:])
	if len(missing) != 1 || missing[0].PV.Spec.ClaimRef.UID != claims[0].UID || missing[0].PV.Annotations[topology.AnnotationEarlierCluster] != "old" {
		t.Errorf("got %+v", missing)
	}
}

func TestARecordKeepsWhatOnlyTheOneItReplacesHas(t *testing.T) {
	pvs, claims := bound(4)
	earlier := []kept.Stored{{Record: record(t, "same", noon, pvs[:3], claims)}, {Record: record(t, "other", noon, pvs[3:], claims)}}
	got := record(t, "same", noon, pvs[:1], claims)
	got.Merge(earlier, func(v topology.Volume) bool { return v.PV.Name == pvs[2].Name })
	if diff := cmp.Diff(slices.Concat(record(t, "same", noon, pvs[:1], claims).Volumes, record(t, "same", noon, pvs[1:2], claims).Volumes), got.Volumes); diff != "" {
		t.Error(diff)
	}
}
