package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot/internal/workload"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// checkIdle says, by claim, why a slow copy of a shared file may not be of one
// moment. The host that copies cannot see a VM on another, so Kubernetes is asked.
func (c *Client) checkIdle(ctx context.Context, volumes []*volume) map[string]error {
	volumes = slices.DeleteFunc(slices.Clone(volumes), func(v *volume) bool {
		return !v.handle.Shared() || v.pool.err != nil || v.pool.report.Space.Instant
	})
	users, err := c.usersOf(ctx, volumes)
	problems := map[string]error{}
	for _, v := range volumes {
		if err != nil {
			problems[v.key] = fmt.Errorf("claim %s: cannot tell whether another host uses it: %w", v.key, err)
		} else if user := users[v.key]; user != "" {
			problems[v.key] = fmt.Errorf("claim %s: shared storage %s has no reflinks, and %s has the volume: %w", v.key, v.pool.storage, user, storage.ErrNeedsQuiesce)
		}
	}
	return problems
}

// usersOf names, by claim, a pod or else a VolumeAttachment that has the volume.
func (c *Client) usersOf(ctx context.Context, volumes []*volume) (map[string]string, error) {
	if len(volumes) == 0 {
		return nil, nil
	}
	claims, inNamespace := map[string]string{}, map[string][]string{}
	for _, v := range volumes {
		namespace, name := split(v.key)
		claims[v.pv.Name], inNamespace[namespace] = v.key, append(inNamespace[namespace], name)
	}
	attachments, err := c.kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing VolumeAttachments: %w", err)
	}
	users := map[string]string{}
	for _, attachment := range attachments.Items {
		if pv := attachment.Spec.Source.PersistentVolumeName; pv != nil && claims[*pv] != "" {
			users[claims[*pv]] = "VolumeAttachment " + attachment.Name
		}
	}
	for namespace, names := range inNamespace {
		pods, err := c.workloads(namespace).Pods(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if using := workload.Using(pods, name); len(using) > 0 {
				users[key(namespace, name)] = "pod " + using[0].Name
			}
		}
	}
	return users, nil
}

// dropTorn deletes the new copies of volumes that have come into use since the
// plan. A file's times, which the host checks, can lag behind another host's writes.
func (c *Client) dropTorn(ctx context.Context, p *pool, volumes []*volume, made []storage.Snapshot) (kept []storage.Snapshot, err error) {
	inUse := c.checkIdle(ctx, volumes)
	var torn []storage.Snapshot
	for _, one := range made {
		if problem := inUse[key(one.Namespace, one.Claim)]; problem != nil {
			torn, err = append(torn, one), errors.Join(err, problem)
		} else {
			kept = append(kept, one)
		}
	}
	if _, deleteErr := p.store.Delete(ctx, torn...); deleteErr != nil {
		err = errors.Join(err, fmt.Errorf("a copy that may be torn is still listed, so delete it: %w", deleteErr))
	}
	return kept, err
}
