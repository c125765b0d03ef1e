// Package fence installs what a restore needs in a cluster: the resource type
// of its journal, and an admission policy that refuses new pods for a claim
// while that claim's journal says so. No controller runs.
//
// Use it once for each cluster, with the rights of a cluster administrator.
// For GitOps, package manifests has the same objects.
package fence

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/manifests"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// ErrNoPolicy means that the journal's resource type is installed, but that the
// admission policy cannot be: the cluster is older than Kubernetes 1.30, or the
// user may not create one. Restores then scale workloads down instead.
var ErrNoPolicy = errors.New("the admission policy cannot be installed")

const establishTimeout = time.Minute

// Missing returns, as Kind/name, each part of the fence that is absent or has
// been altered. None means that [Install] has nothing to do. Both refuse a
// fence of a later format, with [storage.ErrNewerFormat].
func Missing(ctx context.Context, config *rest.Config) ([]string, error) {
	client, err := dynamic.NewForConfig(restconfig.ForLibrary(config))
	if err != nil {
		return nil, err
	}
	var missing []string
	for _, part := range manifests.Fence() {
		ok, err := installed(ctx, client, part)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", describe(part), err)
		}
		if !ok {
			missing = append(missing, describe(part))
		}
	}
	return missing, nil
}

// Install adds or repairs the parts of the fence that are [Missing], and waits
// until the API server serves the journal's type. The policy takes effect up to
// half a minute later; each restore waits for that before it stops a pod.
func Install(ctx context.Context, config *rest.Config) error {
	client, err := dynamic.NewForConfig(restconfig.ForLibrary(config))
	if err != nil {
		return err
	}
	parts := manifests.Fence()
	journalType, policy := parts[0], parts[1:]
	if err := ensure(ctx, client, journalType); err != nil {
		return fmt.Errorf("installing %s: %w", describe(journalType), err)
	}
	if err := awaitServed(ctx, client); err != nil {
		return fmt.Errorf("waiting for the API server to serve %s: %w", journalType.GetName(), err)
	}
	for _, part := range policy {
		err := ensure(ctx, client, part)
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			return fmt.Errorf("%w: %w", ErrNoPolicy, err)
		}
		if err != nil {
			return fmt.Errorf("installing %s: %w", describe(part), err)
		}
	}
	return nil
}

// ensure leaves an intact part alone, since it may be another tool's to manage.
func ensure(ctx context.Context, client dynamic.Interface, part *unstructured.Unstructured) error {
	if ok, err := installed(ctx, client, part); ok || err != nil {
		return err
	}
	_, err := resourceOf(client, part).Apply(ctx, part.GetName(), part, metav1.ApplyOptions{FieldManager: "kubepve", Force: true})
	return err
}

func installed(ctx context.Context, client dynamic.Interface, part *unstructured.Unstructured) (bool, error) {
	live, err := resourceOf(client, part).Get(ctx, part.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if found := formatOf(live); found > formatOf(part) {
		return false, fmt.Errorf("it has format %d: %w", found, storage.ErrNewerFormat)
	}
	// The API server adds defaults, so only what we set is compared.
	return equality.Semantic.DeepDerivative(part.Object["spec"], live.Object["spec"]), nil
}

func formatOf(part *unstructured.Unstructured) int {
	format, _ := strconv.Atoi(part.GetAnnotations()["kubepve.dev/format"])
	return format
}

func awaitServed(ctx context.Context, client dynamic.Interface) error {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, establishTimeout, true, func(ctx context.Context) (bool, error) {
		_, err := client.Resource(journal.Resource).List(ctx, metav1.ListOptions{Limit: 1})
		if apierrors.IsNotFound(err) {
			return false, nil
		}
		return err == nil, err
	})
}

func resourceOf(client dynamic.Interface, part *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(part.GroupVersionKind())
	return client.Resource(resource)
}

func describe(part *unstructured.Unstructured) string { return part.GetKind() + "/" + part.GetName() }
