package standin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
)

// syncManifests has each control plane create its manifests after each boot
// and each change.
func (s *StandIns) syncManifests(v *view) {
	for _, m := range v.machines {
		if m.Talos == nil {
			continue
		}
		for _, manifest := range m.Talos.Manifests {
			key := fmt.Sprintf("manifest %s%s %x on boot %s", manifest.Name, manifest.URL, maphash.String(seed, manifest.Contents), m.BootID)
			s.once(key, func(ctx context.Context) error {
				if manifest.URL == "" {
					return s.Create(ctx, manifest.Contents)
				}
				contents, err := download(ctx, manifest.URL)
				if err != nil {
					return err
				}
				return s.Create(ctx, contents)
			})
		}
	}
}

var seed = maphash.MakeSeed()

func download(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := loopbackClient(nil).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	contents, err := io.ReadAll(response.Body)
	return string(contents), err
}

// Create applies YAML as Talos does: an object that exists is left as it is,
// and one without a namespace goes to "default".
func (s *StandIns) Create(ctx context.Context, manifests string) error {
	client, err := dynamic.NewForConfig(s.Config)
	if err != nil {
		return err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(s.client.Discovery()))
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	var errs []error
	for {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return errors.Join(errs...)
		} else if err != nil {
			return err
		}
		if len(object.Object) == 0 {
			continue
		}
		if err := create(ctx, client, mapper, &object); err != nil && !apierrors.IsAlreadyExists(err) {
			errs = append(errs, fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err))
		}
	}
}

func create(ctx context.Context, client dynamic.Interface, mapper meta.RESTMapper, object *unstructured.Unstructured) error {
	kind := object.GroupVersionKind()
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return err
	}
	var namespace string
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
	}
	_, err = client.Resource(mapping.Resource).Namespace(namespace).Create(ctx, object, metav1.CreateOptions{FieldManager: "talos"})
	return err
}

// issueTalosCredentials writes the Secret of the talos.dev ServiceAccount of
// that name, if there is one and a control plane's config allows it. Talos does
// so when the account appears; here it happens when a pod first misses it.
func (s *StandIns) issueTalosCredentials(v *view, namespace, name string) {
	for _, m := range v.machines {
		if m.Talos == nil || !slices.Contains(m.Talos.APINamespaces, namespace) {
			continue
		}
		s.do("Talos credentials "+namespace+"/"+name, func(ctx context.Context) error {
			client, err := dynamic.NewForConfig(s.Config)
			if err != nil {
				return err
			}
			accounts := schema.GroupVersionResource{Group: "talos.dev", Version: "v1alpha1", Resource: "serviceaccounts"}
			account, err := client.Resource(accounts).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			roles, _, _ := unstructured.NestedStringSlice(account.Object, "spec", "roles")
			for _, role := range roles {
				if !slices.Contains(m.Talos.APIRoles, role) {
					return fmt.Errorf("role %s is not allowed", role)
				}
			}
			_, err = s.client.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			return err
		})
		return
	}
}
