package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// addLive adds to problems, by claim, why volumes cannot be snapshotted while
// their pods run. A group stands or falls as one. It lists the plan's pauses.
func (plan *CreatePlan) addLive(ctx context.Context, volumes []*volume, problems map[string]error) error {
	s := plan.survey
	for claim, err := range s.client.checkIdle(ctx, volumes) {
		if problems[claim] == nil {
			problems[claim] = err
		}
	}
	groups, err := s.client.groups(ctx, s.selection.scope(), volumes)
	for _, g := range groups {
		failed := slices.IndexFunc(g.volumes, func(v *volume) bool { return problems[v.key] != nil })
		for _, v := range g.volumes {
			switch {
			case problems[v.key] != nil:
			case failed >= 0:
				problems[v.key] = fmt.Errorf("claim %s: it is mounted together with %s, which gets no snapshot", v.key, g.volumes[failed].key)
			case g.err != nil:
				problems[v.key] = fmt.Errorf("claim %s: %w", v.key, g.err)
			}
		}
		if failed < 0 && g.pause != nil {
			plan.Pauses = append(plan.Pauses, *g.pause)
		}
	}
	return err
}

// takeLive takes the snapshots while the pods run. Pods come and go, so it finds
// the groups anew. It takes them one at a time and last, to keep each pause short.
func (c *Client) takeLive(ctx context.Context, plan *CreatePlan, set string) (snapshots []Snapshot, pauses []Pause, err error) {
	groups, err := c.groups(ctx, plan.survey.selection.scope(), plan.volumes)
	if err != nil {
		return []Snapshot{}, nil, err
	}
	grouped := map[*volume]bool{}
	for _, g := range groups {
		for _, v := range g.volumes {
			grouped[v] = true
		}
	}
	snapshots, err = c.take(ctx, plan, slices.DeleteFunc(slices.Clone(plan.volumes), func(v *volume) bool { return grouped[v] }), set)
	for _, g := range groups {
		taken, groupErr := c.takeGroup(ctx, plan, g, set)
		if snapshots = append(snapshots, taken...); groupErr != nil {
			err = errors.Join(err, g.wrap(groupErr))
		}
		if g.pause != nil && g.pause.Seconds > 0 {
			pauses = append(pauses, *g.pause)
		}
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return cmp.Compare(a.key(), b.key()) })
	return snapshots, pauses, err
}

// takeGroup also notes how long the group's pause was.
func (c *Client) takeGroup(ctx context.Context, plan *CreatePlan, g *group, set string) ([]Snapshot, error) {
	if g.err != nil {
		return nil, g.err
	}
	request := storage.Group{MaxPause: plan.maxPause}
	step, doing := StepSnapshot, "taking snapshot "+plan.Name
	if g.pause != nil {
		if !slices.ContainsFunc(plan.Pauses, func(p Pause) bool { return p.VMID == g.pause.VMID }) {
			return nil, fmt.Errorf("%w: it has no pause of %s", ErrStalePlan, g.pause)
		}
		request.VM, step, doing = g.pause.VMID, StepPause, fmt.Sprintf("pausing %s for snapshot %s", g.pause, plan.Name)
	}
	for _, v := range g.volumes {
		c.onEvent.In(step).Report(v.key, progress.Working, "%s", doing)
		request.Members = append(request.Members, storage.Member{Storage: v.store.ops, Request: storage.Request{
			Volume: v.handle.Disk, Name: plan.Name, Closed: !g.open[v], Origin: plan.origin(v, set),
		}})
	}
	made, paused, err := storage.CreateGroup(ctx, c.hosts.Host(g.host), request)
	if g.pause != nil {
		g.pause.Seconds = paused.Seconds()
	}
	if err != nil {
		return nil, fmt.Errorf("host %s: %w", g.host, err)
	}
	snapshots := make([]Snapshot, len(made))
	for i, v := range g.volumes {
		snapshots[i] = plan.survey.describe(v.key, v.store, made[i])
	}
	return snapshots, nil
}

// checkIdle says, by claim, why a slow copy of a shared file may not be of one
// moment. The host that copies cannot see a VM on another, so Kubernetes is asked.
func (c *Client) checkIdle(ctx context.Context, volumes []*volume) map[string]error {
	volumes = slices.DeleteFunc(slices.Clone(volumes), func(v *volume) bool {
		return !v.handle.Shared() || v.store.err != nil || v.store.report.Space.Instant
	})
	users, err := c.usersOf(ctx, volumes)
	problems := map[string]error{}
	for _, v := range volumes {
		if err != nil {
			problems[v.key] = fmt.Errorf("claim %s: cannot tell whether another host uses it: %w", v.key, err)
		} else if user := users[v.key]; user != "" {
			problems[v.key] = fmt.Errorf("claim %s: shared storage %s has no reflinks, and %s has the volume: %w", v.key, v.store.storage, user, storage.ErrNeedsQuiesce)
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
func (c *Client) dropTorn(ctx context.Context, p *store, volumes []*volume, made []storage.Snapshot) (kept []storage.Snapshot, err error) {
	inUse := c.checkIdle(ctx, volumes)
	var torn []storage.Snapshot
	for _, one := range made {
		if problem := inUse[key(one.Namespace, one.Claim)]; problem != nil {
			torn, err = append(torn, one), errors.Join(err, problem)
		} else {
			kept = append(kept, one)
		}
	}
	if _, deleteErr := p.ops.Delete(ctx, torn...); deleteErr != nil {
		err = errors.Join(err, fmt.Errorf("a copy that may be torn is still listed, so delete it: %w", deleteErr))
	}
	return kept, err
}
