package snapshot

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What a snapshot remembers of its claim, beside the keys for its volume.
const (
	keyRequest = "req"
	// keyFilesystemSize is there if the filesystem had yet to grow into its volume.
	keyFilesystemSize = "fssize"
	// These come before the names of labels and annotations.
	keyLabel      = "l."
	keyAnnotation = "a."
	// keyCut says that some of those found no room.
	keyCut = "cut"

	maxMetadata = 1000
)

// notCopied begins the names of the labels and annotations that belong to one
// object. A tool that found its mark on a claim it did not make could prune it.
var notCopied = []string{
	"kubepve.dev/rest", "kubectl.kubernetes.io/", "pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/",
	"helm.sh/hook",
	"argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/installation-id", "argocd.argoproj.io/hook",
	"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name", "kapp.k14s.io/", "objectset.rio.cattle.io/",
	"applyset.kubernetes.io/", "config.k8s.io/owning-inventory", "configsync.gke.io/", "configmanagement.gke.io/",
}

// helmMarks stay only on a claim that is recovered: Helm installs nothing over an object without them.
var helmMarks = []string{"app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "meta.helm.sh/"}

func hasPrefixIn(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// describeClaim returns what a new claim takes over from this one.
func describeClaim(claim *corev1.PersistentVolumeClaim) map[string]string {
	facts := map[string]string{keyRequest: claim.Spec.Resources.Requests.Storage().String()}
	for prefix, metadata := range map[string]map[string]string{keyLabel: claim.Labels, keyAnnotation: claim.Annotations} {
		for name, value := range metadata {
			if !hasPrefixIn(name, notCopied) {
				facts[prefix+name] = value
			}
		}
	}
	return facts
}

// shorten drops what a record has no room for: annotations before labels, since
// schedules choose by those, and the longest first.
func shorten(facts map[string]string) map[string]string {
	size := func(name string) int { return len(url.QueryEscape(name+facts[name])) + len("&x.=") }
	rank := func(name string) int { return slices.Index([]string{keyLabel, keyAnnotation}, name[:2]) }
	room := maxMetadata
	for _, name := range slices.SortedFunc(maps.Keys(facts), func(a, b string) int { return cmp.Or(rank(a)-rank(b), size(a)-size(b), cmp.Compare(a, b)) }) {
		if size(name) <= room {
			room -= size(name)
		} else {
			delete(facts, name)
			facts[keyCut] = "1"
		}
	}
	return facts
}

// claimLike returns a claim with the labels, annotations and request of the one
// that the snapshot was taken of, so that that one's manifest applies to it.
func (s *survey) claimLike(source located, recovered bool) *corev1.PersistentVolumeClaim {
	facts := source.stored.Extra
	if original := s.claims[source.key()]; original != nil && !source.Orphaned {
		facts = describeClaim(original)
	} else if source.claim != nil {
		facts = describeClaim(source.claim)
	}
	claim := &corev1.PersistentVolumeClaim{}
	for name, value := range facts {
		if _, mark, _ := strings.Cut(name, "."); !recovered && hasPrefixIn(mark, helmMarks) {
			continue
		}
		if label, is := strings.CutPrefix(name, keyLabel); is {
			metav1.SetMetaDataLabel(&claim.ObjectMeta, label, value)
		} else if annotation, is := strings.CutPrefix(name, keyAnnotation); is {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annotation, value)
		}
	}
	claim.Spec.Resources.Requests = storageOf(source.Size)
	switch request, err := resource.ParseQuantity(facts[keyRequest]); {
	case err != nil:
		s.warn("%s is gone, and nothing records its labels and request; the new claim has none, and asks for the volume's size", source.key())
	case request.Value() <= source.Size:
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = request
	}
	if facts[keyCut] != "" {
		s.warn("the snapshot had no room for the longest labels and annotations of %s; apply its manifest to get them back", source.key())
	}
	return claim
}
