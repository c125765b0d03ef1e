package csi

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// PassphraseKey is the key of the LUKS passphrase in its Secret.
const PassphraseKey = "encryption-passphrase"

// The node plugin's memory once any class is encrypted. Unlocking a LUKS2
// volume runs Argon2id, which takes about 1 GiB.
const (
	EncryptedNodeMemoryRequest = "1024Mi"
	EncryptedNodeMemoryLimit   = "1280Mi"
)

// SecretRef names a Secret.
type SecretRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns "namespace/name".
func (r SecretRef) String() string { return r.Namespace + "/" + r.Name }

// Encrypted reports whether the driver encrypts a class's volumes, and with
// which Secret. Either name may be a template such as ${pvc.namespace}.
func Encrypted(class *storagev1.StorageClass) (SecretRef, bool) {
	ref := SecretRef{Namespace: class.Parameters[ParamStageSecretNamespace], Name: class.Parameters[ParamStageSecretName]}
	if class.Provisioner != DriverName || ref.Name == "" {
		return SecretRef{}, false
	}
	return ref, true
}

// withLUKSMemory raises the memory in r to what unlocking a volume takes. It
// refuses a limit under which the node plugin would be killed instead.
func withLUKSMemory(r corev1.ResourceRequirements) (corev1.ResourceRequirements, error) {
	r = *r.DeepCopy()
	request, limit := resource.MustParse(EncryptedNodeMemoryRequest), resource.MustParse(EncryptedNodeMemoryLimit)
	given, limited := r.Limits[corev1.ResourceMemory]
	if limited && given.Cmp(limit) < 0 {
		return r, fmt.Errorf("the node plugin's memory limit is %s, but unlocking an encrypted volume needs %s: raise the limit or leave it out",
			given.String(), EncryptedNodeMemoryLimit)
	}
	if r.Requests.Memory().Cmp(request) < 0 {
		r.Requests = withMemory(r.Requests, request)
	}
	if !limited && r.Requests.Memory().Cmp(limit) <= 0 {
		r.Limits = withMemory(r.Limits, limit)
	}
	return r, nil
}

func withMemory(list corev1.ResourceList, memory resource.Quantity) corev1.ResourceList {
	if list == nil {
		list = corev1.ResourceList{}
	}
	list[corev1.ResourceMemory] = memory
	return list
}

// ExternalSecret has the External Secrets Operator fetch the LUKS passphrase.
// The Secret is kept when the passphrase vanishes from the store, since the
// volumes are lost without it.
type ExternalSecret struct {
	// Secret is the one to fill, as in [StorageClass.Passphrase].
	Secret SecretRef
	// APIVersion is external-secrets.io/v1 by default. The group is optional.
	APIVersion string
	// Store is a ClusterSecretStore, unless StoreKind is SecretStore.
	Store, StoreKind string
	// Key and the optional Property locate the passphrase in the store.
	Key, Property string
	// RefreshInterval is an hour by default.
	RefreshInterval time.Duration
}

// Object returns the ExternalSecret as Kubernetes takes it.
func (e ExternalSecret) Object() (*unstructured.Unstructured, error) {
	const group = "external-secrets.io/"
	version, kind := strings.TrimPrefix(cmp.Or(e.APIVersion, "v1"), group), cmp.Or(e.StoreKind, "ClusterSecretStore")
	switch {
	case e.Secret.Name == "" || e.Secret.Namespace == "" || e.Store == "" || e.Key == "":
		return nil, fmt.Errorf("external secret %s: it needs a Secret's name and namespace, a store and a key", e.Secret)
	case version != "v1" && version != "v1beta1":
		return nil, fmt.Errorf("external secret %s: the API version is %q; use %sv1 or %[3]sv1beta1", e.Secret, e.APIVersion, group)
	case kind != "ClusterSecretStore" && kind != "SecretStore":
		return nil, fmt.Errorf("external secret %s: the store's kind is %q; use ClusterSecretStore or SecretStore", e.Secret, kind)
	case e.RefreshInterval < 0:
		return nil, fmt.Errorf("external secret %s: the refresh interval is negative", e.Secret)
	}
	remote := map[string]any{"key": e.Key}
	if e.Property != "" {
		remote["property"] = e.Property
	}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": group + version,
		"kind":       "ExternalSecret",
		"metadata":   map[string]any{"name": e.Secret.Name, "namespace": e.Secret.Namespace},
		"spec": map[string]any{
			"refreshInterval": shortDuration(cmp.Or(e.RefreshInterval, time.Hour)),
			"secretStoreRef":  map[string]any{"kind": kind, "name": e.Store},
			"target":          map[string]any{"name": e.Secret.Name, "creationPolicy": "Owner", "deletionPolicy": "Retain"},
			"data":            []any{map[string]any{"secretKey": PassphraseKey, "remoteRef": remote}},
		},
	}}, nil
}

// shortDuration prints 1h rather than 1h0m0s.
func shortDuration(d time.Duration) string {
	switch {
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return d.String()
}
