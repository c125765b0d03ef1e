package snapshot_test

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

func (l *lab) volume(claim string) sandbox.Volume {
	l.Helper()
	volume, err := l.cluster.Volume(l.Context(), l.ns, claim)
	l.must(err)
	return volume
}

func (l *lab) write(text string, claims ...string) {
	l.Helper()
	for _, claim := range claims {
		l.must(l.cluster.Write(l.Context(), l.ns, claim, []byte(text)))
	}
}

func (l *lab) read(claim string, n int) string {
	l.Helper()
	data, err := l.cluster.Read(l.Context(), l.ns, claim, n)
	l.must(err)
	return string(data)
}

func (l *lab) holds(want string, claims ...string) {
	l.Helper()
	for _, claim := range claims {
		if got := l.read(claim, len(want)); got != want {
			l.Fatalf("%s holds %.20q, want %.20q", claim, got, want)
		}
	}
}

// names returns the claim's snapshots of one kind, oldest first.
func (l *lab) names(kind storage.Kind, claim string) []string {
	l.Helper()
	snapshots, err := l.client.List(l.Context(), l.choose(claim))
	l.must(err)
	var names []string
	for _, s := range snapshots {
		if s.Kind == kind {
			names = append(names, s.Name)
		}
	}
	return names
}

func (l *lab) equal(what string, got []string, want ...string) {
	l.Helper()
	if !slices.Equal(got, want) {
		l.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// pods returns the UIDs of the pods that mount the claims and are not ending.
func (l *lab) pods(claims ...string) (uids []string) {
	l.Helper()
	for _, pod := range l.podObjects(claims...) {
		uids = append(uids, string(pod.UID))
	}
	return uids
}

func (l *lab) podObjects(claims ...string) []corev1.Pod {
	l.Helper()
	pods, err := l.cluster.Client.CoreV1().Pods(l.ns).List(l.Context(), metav1.ListOptions{})
	l.must(err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && slices.Contains(claims, v.PersistentVolumeClaim.ClaimName)
		})
	})
}

// serving checks, without waiting, that each claim has a Ready pod.
func (l *lab) serving(claims ...string) {
	l.Helper()
	for _, claim := range claims {
		if !slices.ContainsFunc(l.podObjects(claim), func(pod corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
		}) {
			l.Fatalf("%s has no Ready pod", claim)
		}
	}
}

func (l *lab) awaitServing(claims ...string) {
	l.Helper()
	for _, claim := range claims {
		l.must(l.cluster.WaitReady(l.Context(), l.ns, claim))
	}
}

func (l *lab) unfinished() []snapshot.Operation {
	l.Helper()
	operations, err := snapshot.Unfinished(l.Context(), l.cluster.Config)
	if !errors.Is(err, storage.ErrNewerFormat) { // one test plants such a journal
		l.must(err)
	}
	return slices.DeleteFunc(operations, func(op snapshot.Operation) bool { return op.Namespace != l.ns })
}

func (l *lab) finished() {
	l.Helper()
	if left := l.unfinished(); len(left) > 0 {
		l.Fatalf("a journal is left: %+v", left)
	}
}

func (l *lab) apply(manifests string) {
	l.Helper()
	l.must(l.cluster.Apply(l.Context(), strings.ReplaceAll(manifests, "$NS", l.ns)))
}

func (l *lab) patchClaim(name, patch string) {
	l.Helper()
	_, err := l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Patch(l.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	l.must(err)
}

// onHost runs a script on the claim's host, with its disk's name in $disk.
func (l *lab) onHost(claim, script string) string {
	l.Helper()
	v := l.volume(claim)
	out, err := l.cluster.Sandbox.Storage.Run(l.Context(), v.Host, "disk="+v.Name+"\n"+script, nil)
	l.must(err)
	return strings.TrimSpace(string(out))
}

func (l *lab) claim(name string) *corev1.PersistentVolumeClaim {
	l.Helper()
	claim, err := l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Get(l.Context(), name, metav1.GetOptions{})
	l.must(err)
	return claim
}
