package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// DefaultCleanAge is how old a leftover must be, unless its claim is named.
const DefaultCleanAge = 7 * 24 * time.Hour

// CleanOptions says whose leftovers to delete.
type CleanOptions struct {
	// Selection has names of claims, or All. A deleted claim has no labels and no workload.
	Selection
	// OlderThan spares what is younger. If it is 0 it is [DefaultCleanAge] or, for named
	// claims, spares nothing. A negative one spares nothing.
	OlderThan time.Duration
}

// CleanPlan is what [Client.Clean] will do.
type CleanPlan struct {
	Remove []Leftover `json:"remove"`
	// Keep has the chosen leftovers that stay, each with its reason.
	Keep     []Leftover `json:"keep,omitempty"`
	Warnings []string   `json:"warnings,omitempty"`

	sealed sealed
	opts   CleanOptions
}

// PlanClean finds what deleted claims and killed runs have left, and changes nothing. It
// takes no disk that a claim or a VM has, nothing that an unfinished operation needs, and
// nothing that shows a sign of another cluster. It reads the claims of every namespace.
func (c *Client) PlanClean(ctx context.Context, opts CleanOptions) (*CleanPlan, error) {
	s, plan, err := c.planClean(ctx, opts, func(Leftover) bool { return true })
	if err != nil {
		return nil, err
	}
	var snapshots []located
	for _, l := range plan.Remove {
		snapshots = append(snapshots, l.snapshots...)
	}
	measured := s.measure(ctx, snapshots)
	for i, l := range plan.Remove {
		if len(l.snapshots) > 0 && l.Kind != StagedCopy {
			plan.Remove[i].SnapshotBytes = measured[0].Usage.Together
		}
		measured = measured[len(l.snapshots):]
	}
	plan.Warnings = s.warnings
	plan.sealed = seal(plan)
	return plan, context.Cause(ctx)
}

func (c *Client) planClean(ctx context.Context, opts CleanOptions, approved func(Leftover) bool) (*survey, *CleanPlan, error) {
	if err := opts.Check(); err != nil {
		return nil, nil, err
	}
	if opts.Selector != "" || len(opts.Workloads) > 0 || opts.Cluster != "" {
		return nil, nil, errors.New("leftovers are chosen by their claims' names or namespaces, and only in this cluster")
	}
	s, err := c.survey(ctx, Selection{AllNamespaces: true, All: true})
	if err != nil {
		return nil, nil, err
	}
	all, err := s.findLeftovers(ctx)
	if err != nil {
		return nil, nil, err
	}
	s.selection = opts.Selection
	claims := []string{}
	var chosen []*Leftover
	for _, l := range all {
		claims = append(claims, l.key())
		if opts.Matches(l.Namespace, l.Claim, nil) {
			chosen = append(chosen, l)
		}
	}
	if included, excluded := s.unmatched(ctx, claims); len(included)+len(excluded) > 0 {
		return nil, nil, errors.Join(slices.Concat(included, excluded, s.unreadStores())...)
	}
	if err := s.guard(ctx, chosen); err != nil {
		return nil, nil, err
	}

	age := opts.OlderThan
	if age == 0 && !opts.named() {
		age = DefaultCleanAge
	}
	var doomed []*Leftover
	for _, l := range chosen {
		switch {
		case l.Reason != "":
		case age > 0 && l.Since.IsZero():
			l.Reason = "its age is not known"
		case age > 0 && time.Since(l.Since) < age:
			l.Reason = "it is younger than " + duration.Format(age)
		case !approved(*l):
			l.Reason = "it is not in the plan as it is now"
		default:
			doomed = append(doomed, l)
		}
	}
	plan := &CleanPlan{Remove: []Leftover{}, opts: opts}
	for _, l := range chosen {
		if l.Reason != "" {
			plan.Keep = append(plan.Keep, *l)
			continue
		}
		l.LastCopy = l.holdsData() && !l.Replaced && !l.moved && !slices.ContainsFunc(all, func(other *Leftover) bool {
			return other.key() == l.key() && (other.hasOtherCopies || other.holdsData() && !slices.Contains(doomed, other))
		})
		plan.Remove = append(plan.Remove, *l)
	}
	return s, plan, nil
}

// Clean carries out a plan from [Client.PlanClean]. It decides afresh, and deletes only what
// both that and the plan let go. It goes on past a failure, and returns what is gone.
func (c *Client) Clean(ctx context.Context, plan *CleanPlan) ([]Leftover, error) {
	removed := []Leftover{}
	if err := plan.sealed.check(plan); err != nil || len(plan.Remove) == 0 {
		return removed, err
	}
	planned := map[string]Leftover{}
	for _, l := range plan.Remove {
		planned[l.identity()] = l
	}
	_, now, err := c.planClean(ctx, plan.opts, func(l Leftover) bool { _, is := planned[l.identity()]; return is })
	if err != nil {
		return removed, fmt.Errorf("nothing was deleted: %w", err)
	}
	var problems []error
	for _, l := range plan.Remove {
		i := slices.IndexFunc(now.Remove, func(fresh Leftover) bool { return fresh.identity() == l.identity() })
		switch j := slices.IndexFunc(now.Keep, func(kept Leftover) bool { return kept.Handle == l.Handle && kept.Kind == l.Kind }); {
		case i >= 0 && now.Remove[i].LastCopy && !l.LastCopy:
			err = fmt.Errorf("it has become the claim's last copy: %w", ErrStalePlan)
		case i >= 0:
			err = c.deleteLeftover(ctx, now.Remove[i])
		case j >= 0:
			err = fmt.Errorf("%s: %w", now.Keep[j].Reason, ErrStalePlan)
		default:
			err = fmt.Errorf("it is no longer a leftover, or its host does not answer: %w", ErrStalePlan)
		}
		if err != nil {
			c.onEvent.Report(l.key(), progress.Failed, "stopped")
			problems = append(problems, fmt.Errorf("deleting %s: %w", l, err))
			continue
		}
		c.onEvent.Report(l.key(), progress.Done, "deleted %s", l)
		removed = append(removed, l)
	}
	return removed, errors.Join(problems...)
}

// deleteLeftover deletes the PersistentVolume last, so that the next run finds what a killed one leaves.
func (c *Client) deleteLeftover(ctx context.Context, l Leftover) error {
	c.onEvent.Report(l.key(), progress.Working, "deleting %s", l)
	if l.staged != nil {
		return l.store.ops.DeleteStaged(ctx, *l.staged)
	}
	if l.Kind == ReleasedVolume {
		if err := c.checkStillReleased(ctx, l); err != nil {
			return err
		}
		if l.hasDisk {
			if err := c.proxmox.DeleteVolume(ctx, l.store.host, proxmox.VolumeID(l.handle.VolumeID())); err != nil {
				return err
			}
		}
	}
	stored := make([]storage.Snapshot, len(l.snapshots))
	for i, one := range l.snapshots {
		stored[i] = one.stored
	}
	if _, err := l.store.ops.Delete(ctx, stored...); err != nil || l.Kind != ReleasedVolume {
		return err
	}
	err := c.kube.CoreV1().PersistentVolumes().Delete(ctx, l.pv.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(l.pv.UID))})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("its disk is gone, but not its PersistentVolume: %w", err)
	}
	return nil
}

// checkStillReleased comes right before each deletion, since those before it may have taken
// long. Proxmox deletes a disk that a VM uses.
func (c *Client) checkStillReleased(ctx context.Context, l Leftover) error {
	holders, errVMs := c.engine().VMHolders(ctx, []csi.Handle{l.handle})
	report, errHost := l.store.ops.Inspect(ctx, l.handle.Disk)
	volumes, err := c.kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err := errors.Join(errVMs, errHost, err); err != nil {
		return err
	}
	same := slices.DeleteFunc(topology.Volumes(volumes.Items), func(v topology.Volume) bool { return !isSameDisk(v.Handle, l.handle) })
	if len(same) != 1 || same[0].PV.ResourceVersion != l.pv.ResourceVersion {
		return fmt.Errorf("its PersistentVolume has changed: %w", ErrStalePlan)
	}
	if holder := cmp.Or(holders[l.handle], report.Volumes[l.handle.Disk].Holder); holder != "" {
		return fmt.Errorf("it is in use (%s): %w", holder, ErrStalePlan)
	}
	return nil
}
