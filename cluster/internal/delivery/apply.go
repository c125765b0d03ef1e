package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	"helm.sh/helm/v4/pkg/storage/driver"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/progress"
)

// Apply takes the approved steps of a plan for set, and returns those that it
// finished, on failure too. It plans afresh, so it is safe to repeat, and fails
// with [change.ErrStalePlan] rather than delete or take over what no step shows.
//
// Add-ons that have never been up start together, since they wait for each
// other. Releases that have been up change one at a time, and the first that does
// not come up within its timeout is rolled back and stops the rest. The CNI is
// not rolled back, nor is anything once ctx has ended: the next Apply takes over.
//
// A file's own charts follow one at a time, once all that is ready. Only the pod
// network, and the charts before it, run beside the add-ons.
//
// The Secrets of set.Credentials must be there already. Objects that were once in
// set.Snapshots are removed; to make those that are, use [Client.ApplyObjects].
func (c *Client) Apply(ctx context.Context, set addons.Set, approved []change.Step) ([]change.Step, error) {
	if c.config == nil {
		return nil, errNoCluster
	}
	all, err := c.plan(ctx, set)
	if err != nil {
		return nil, err
	}
	var lanes [][]*work
	var inTurn, early, last []*work
	for _, w := range all {
		i := slices.IndexFunc(approved, w.step.SameObject)
		switch {
		case w.step.Action == "" || i < 0:
		case w.exceeds(approved[i]):
			return nil, w.failure(fmt.Errorf("it has changed in the cluster: %w", change.ErrStalePlan))
		case w.early:
			early = append(early, w)
		case w.step.Kind == change.Chart:
			last = append(last, w)
		case w.step.Action != change.Delete && w.history.good == nil:
			lanes = append(lanes, []*work{w})
		default:
			inTurn = append(inTurn, w)
		}
	}
	// The upgrades do not wait for the others, which may be stuck for want of one.
	lanes = append(lanes, inTurn, early)

	var running sync.WaitGroup
	errs := make([]error, len(lanes))
	for i, lane := range lanes {
		running.Go(func() { errs[i] = c.inOrder(ctx, lane) })
	}
	running.Wait()
	if err = errors.Join(errs...); err == nil {
		err = c.awaitAll(ctx, all)
	}
	if err == nil {
		err = c.inOrder(ctx, last)
	}
	var done []change.Step
	for _, w := range all {
		if w.done {
			done = append(done, w.step)
		}
	}
	return done, err
}

// inOrder stops at the first failure.
func (c *Client) inOrder(ctx context.Context, lane []*work) error {
	for _, w := range lane {
		if err := c.carryOut(ctx, w); err != nil {
			return err
		}
		w.done = true
	}
	return nil
}

// exceeds reports whether the work destroys more than a step that was approved.
// Other differences are to be expected: the steps before it, and Talos, make objects too.
func (w *work) exceeds(approved change.Step) bool {
	if (w.step.Action == change.Delete) != (approved.Action == change.Delete) {
		return true
	}
	if approved.Action == change.Create && w.history.installed() && !w.history.madeBy(w.addon.Owner) {
		return true
	}
	return slices.ContainsFunc(w.step.Fields, func(f change.Field) bool {
		return f.From == present && f.To == "" && !slices.Contains(approved.Fields, f)
	})
}

// awaitAll waits once more for what has changed. A DaemonSet is ready at once
// while no node suits it, and gains its pods as other add-ons prepare the nodes.
func (c *Client) awaitAll(ctx context.Context, all []*work) error {
	for _, w := range all {
		if !w.done {
			continue
		}
		if err := c.awaitReady(ctx, w.addon.Name, append(w.rendered, w.objects...), w.addon.Timeout); err != nil {
			c.opts.OnEvent.Report(w.addon.Name, progress.Failed, "not ready")
			return w.failure(err)
		}
	}
	return nil
}

func (c *Client) carryOut(ctx context.Context, w *work) error {
	c.opts.OnEvent.Report(w.addon.Name, progress.Working, "%s", w.step.Summary)
	do, outcome := c.deliver, "ready"
	if w.step.Action == change.Delete {
		do, outcome = c.remove, "removed"
	} else if w.handOver {
		do, outcome = c.handOver, "handed over"
	}
	if err := do(ctx, w); err != nil {
		headline, _, _ := strings.Cut(w.mask().Text(err.Error()), "\n")
		c.opts.OnEvent.Report(w.addon.Name, progress.Failed, "%s", strings.TrimRight(headline, ": "))
		return w.failure(err)
	}
	c.opts.OnEvent.Report(w.addon.Name, progress.Done, "%s", outcome)
	return nil
}

func (c *Client) deliver(ctx context.Context, w *work) error {
	if w.step.Kind == change.Chart {
		if err := c.applyNamespace(ctx, w); err != nil {
			return err
		}
	}
	if err := c.ApplyObjects(ctx, w.objects, Tools); err != nil {
		return err
	}
	if !w.release {
		if err := c.deleteObjects(ctx, w.stale); err != nil {
			return err
		}
		return c.awaitReady(ctx, w.addon.Name, w.objects, w.addon.Timeout)
	}
	for _, object := range w.rendered {
		if defines(w.rendered, object) {
			continue
		}
		if err := c.awaitKind(ctx, object, w.addon.Timeout); err != nil {
			return err
		}
	}
	// Another run may take the next revision first. It has the same goal, so
	// ours goes on top of it.
	const attempts = 5
	for attempt := 1; ; attempt++ {
		err := c.release(ctx, w.addon)
		if err == nil || !lostRace(err) || attempt == attempts {
			return err
		}
	}
}

func lostRace(err error) bool {
	return errors.Is(err, driver.ErrReleaseExists) ||
		strings.Contains(err.Error(), "another operation (install/upgrade/rollback) is in progress") ||
		strings.Contains(err.Error(), "cannot reuse a name that is still in use")
}

// release installs or upgrades a, and waits for it. Helm is kept from seeing ctx
// end, as it would then return while still writing; the wait sees it instead.
func (c *Client) release(ctx context.Context, a addons.Addon) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	helm, err := c.helm(ctx, a)
	if err != nil {
		return err
	}
	before, err := c.history(ctx, a)
	if err != nil {
		return err
	}
	if before.unfinished() {
		before.last.SetStatus(common.StatusFailed, "Left "+before.last.Info.Status.String()+", and taken over")
		if err := helm.Releases.Update(before.last); err != nil {
			return fmt.Errorf("taking over revision %d: %w", before.last.Version, err)
		}
	}
	loaded, err := c.charts.Load(ctx, a.Chart)
	if err != nil {
		return err
	}
	chart, err := loaded.Helm()
	if err != nil {
		return err
	}
	labels := map[string]string{addons.LabelOwner: a.Owner}
	if a.Owner == addons.OwnerCharts {
		if recordSecrets(chart, a); a.CNI {
			labels[labelPodNetwork] = "true"
		}
	}
	// The server checks every field as it applies, so Helm needs no schema.
	if before.installed() {
		upgrade := action.NewUpgrade(helm)
		upgrade.Namespace, upgrade.Labels, upgrade.MaxHistory, upgrade.ResetValues = a.Namespace, labels, maxHistory, true
		upgrade.ServerSideApply, upgrade.ForceConflicts, upgrade.DisableOpenAPIValidation = "true", true, true
		upgrade.WaitStrategy, upgrade.Timeout = kube.StatusWatcherStrategy, a.Timeout
		_, err = upgrade.RunWithContext(context.WithoutCancel(ctx), a.Name, chart, a.Values)
	} else {
		install := action.NewInstall(helm)
		install.ReleaseName, install.Namespace, install.Labels, install.Replace = a.Name, a.Namespace, labels, true
		install.ForceConflicts, install.DisableOpenAPIValidation = true, true
		install.WaitStrategy, install.Timeout = kube.StatusWatcherStrategy, a.Timeout
		_, err = install.RunWithContext(context.WithoutCancel(ctx), chart, a.Values)
	}
	if err == nil || lostRace(err) || ctx.Err() != nil {
		return err
	}
	return c.rollBack(ctx, helm, a, before, err)
}

// rollBack undoes a release that failed, as far as that is safe.
func (c *Client) rollBack(ctx context.Context, helm *action.Configuration, a addons.Addon, before history, cause error) error {
	after, err := c.history(ctx, a)
	switch {
	case err != nil:
		return errors.Join(cause, err)
	case after.last == nil || after.last.Info.Status != common.StatusFailed:
		return cause // nothing was applied, or another run has gone further
	case before.good == nil && a.Atomic && after.madeBy(a.Owner) && c.unused(ctx):
		if err := uninstall(helm, a); err != nil {
			return fmt.Errorf("%w\nremoving it again failed too: %w", cause, err)
		}
		return fmt.Errorf("%w\nthe release was removed again", cause)
	case before.good == nil:
		return fmt.Errorf("%w\nit stays installed: fix the cause and apply again", cause)
	case a.CNI:
		return fmt.Errorf("%w\nthe pod network is never rolled back: fix the cause, or put the file back, and apply again", cause)
	}
	c.opts.OnEvent.Report(a.Name, progress.Working, "rolling back to revision %d", before.good.Version)
	rollback := action.NewRollback(helm)
	rollback.Version, rollback.MaxHistory = before.good.Version, maxHistory
	rollback.ServerSideApply, rollback.ForceConflicts = "true", true
	// A timeout that was too short for the upgrade must not fail the way back.
	rollback.WaitStrategy, rollback.Timeout = kube.StatusWatcherStrategy, max(a.Timeout, defaultTimeout)
	if err := rollback.Run(a.Name); err != nil {
		return fmt.Errorf("%w\nthe rollback to revision %d failed too: %w", cause, before.good.Version, err)
	}
	return fmt.Errorf("%w\nit was rolled back to revision %d", cause, before.good.Version)
}

// unused reports whether the driver is known to have no volumes. With some, the
// release may have adopted the objects that serve them.
func (c *Client) unused(ctx context.Context) bool {
	n, err := c.volumes(ctx, "")
	return err == nil && n == 0
}

func (c *Client) remove(ctx context.Context, w *work) error {
	if w.release {
		helm, err := c.helm(ctx, w.addon)
		if err != nil {
			return err
		}
		if err := uninstall(helm, w.addon); err != nil {
			return err
		}
	}
	return c.deleteObjects(ctx, w.stale)
}

func uninstall(helm *action.Configuration, a addons.Addon) error {
	uninstall := action.NewUninstall(helm)
	uninstall.IgnoreNotFound, uninstall.DeletionPropagation = true, "background"
	uninstall.WaitStrategy, uninstall.Timeout = kube.HookOnlyStrategy, a.Timeout
	_, err := uninstall.Run(a.Name)
	return err
}
