package fence

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

// Clear removes every restore's journal, which lifts its fence, and puts back the
// replicas that it records. It touches no volume. Use it once etcd has been
// restored: the journals in a backup tell of a past that the hosts have left.
// A move's journal stays, since only that knows of the claim's other disk.
// It returns the claims that it freed, as namespace/name, also after an error.
func Clear(ctx context.Context, config *rest.Config) (claims []string, err error) {
	config = restconfig.ForLibrary(config)
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	store := journal.NewStore(client)
	journals, unreadable, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	for _, j := range journals {
		if j.Spec.Operation == journal.Move {
			continue
		}
		workloads := workload.Namespace{Kube: kube, Dynamic: client, Name: j.Namespace}
		for _, owner := range j.Spec.Owners {
			if owner.Replicas == nil {
				continue
			}
			if err := workloads.Scale(ctx, owner, func(now int32) (int32, error) { return cmp.Or(now, *owner.Replicas), nil }); err != nil {
				return claims, err
			}
		}
		if err := store.Delete(ctx, j); err != nil {
			return claims, err
		}
		claims = append(claims, j.Claim())
	}
	return claims, errors.Join(slices.Collect(maps.Values(unreadable))...)
}
