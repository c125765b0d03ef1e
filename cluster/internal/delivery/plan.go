package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/words"
)

// Plan is what [Client.Apply] would do.
type Plan struct {
	// Steps has at most one step for each add-on.
	Steps []change.Step `json:"steps"`
	// Warnings include those of the Set.
	Warnings []string `json:"warnings,omitempty"`
}

// work is the plan for one add-on.
type work struct {
	addon addons.Addon
	// step has no Action when there is nothing to do.
	step     change.Step
	warnings []string

	// objects are applied by us, and stale ones deleted.
	objects, stale []*unstructured.Unstructured
	// rendered is what the chart makes, if Helm is to install or upgrade it.
	rendered []*unstructured.Unstructured
	release  bool
	history  history
	// adopt is set while some of objects are still Talos's alone.
	adopt bool
	done  bool

	// The rest is for a file's own chart. labels are its namespace's, and apis what the charts before it define.
	labels map[string]string
	apis   []string
	// early is set for the pod network, and the charts before it.
	early    bool
	handOver bool
}

func (w *work) warn(format string, args ...any) {
	w.warnings = append(w.warnings, fmt.Sprintf(format, args...))
}

func (w *work) warnOf(d difference) {
	if d.left != "" {
		w.warn("%s", d.left)
	}
	if d.replace && isClass(d.object) {
		w.warn(replacedClass, d.object.GetName())
	}
}

// Plan compares the add-ons with the cluster, and changes nothing. It loads and
// renders every chart, so that bad values are found before anything is applied.
func (c *Client) Plan(ctx context.Context, set addons.Set) (Plan, error) {
	all, err := c.plan(ctx, set)
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{Warnings: slices.Clone(set.Warnings)}
	for _, w := range all {
		if w.step.Action != "" {
			plan.Steps = append(plan.Steps, w.step)
		}
		plan.Warnings = append(plan.Warnings, w.warnings...)
	}
	return plan, nil
}

func (c *Client) plan(ctx context.Context, set addons.Set) ([]*work, error) {
	if c.config != nil {
		c.mapper.Reset()
	}
	var (
		all     []*work
		running sync.WaitGroup
		errs    = make([]error, len(set.Addons)+len(set.Off))
	)
	for i, a := range slices.Concat(set.Addons, set.Off) {
		w := &work{addon: a, step: change.Step{Kind: change.Addon, Name: a.Name}}
		all = append(all, w)
		plan := c.planAddon
		if i >= len(set.Addons) {
			plan = c.planRemoval
		}
		running.Go(func() {
			if err := plan(ctx, w); err != nil {
				errs[i] = w.failure(err)
			}
		})
	}
	leftovers, err := c.planSnapshots(ctx, set.Snapshots)
	charts, chartsErr := c.planCharts(ctx, set.Charts)
	running.Wait()
	return slices.Concat(all, []*work{leftovers}, charts), errors.Join(append(errs, err, chartsErr)...)
}

// planSnapshots removes what the file no longer asks for. A CronJob that stayed
// would go on pruning snapshots.
func (c *Client) planSnapshots(ctx context.Context, snapshots addons.Snapshots) (*work, error) {
	w := &work{addon: addons.Addon{Name: snapshots.Name}, step: change.Step{Kind: change.Addon, Name: snapshots.Name}}
	if c.config == nil || snapshots.Name == "" {
		return w, nil
	}
	labelled, err := c.labelled(ctx, snapshots.Name)
	if w.stale = without(labelled, slices.Concat(snapshots.Access, snapshots.Schedule, snapshots.Backups)); err != nil || len(w.stale) == 0 {
		return w, err
	}
	w.step.Action, w.step.Summary = change.Delete, "objects that the file no longer has; snapshots and backups stay"
	return w, c.noteRemoved(ctx, w, w.stale)
}

func (c *Client) planAddon(ctx context.Context, w *work) error {
	a := w.addon
	if a.Delivery == spec.DeliveryExternal {
		return nil
	}
	if a.Delivery != spec.DeliveryURL {
		loaded, err := c.charts.Load(ctx, a.Chart)
		if err != nil {
			return err
		}
		w.warnings = loaded.Warnings(a)
	}
	if c.config != nil {
		var err error
		if w.history, err = c.history(ctx, a); err != nil {
			return err
		}
	}
	if a.Delivery == spec.DeliveryHelm {
		return c.planRelease(ctx, w)
	}
	if w.history.installed() {
		return fmt.Errorf("its delivery is %s, but it is a Helm release, and it can have only one owner: set its delivery to helm, "+
			"or have Helm forget it with: %s", a.Delivery, c.opts.Commands.Kubectl("delete", "secret", "-n", a.Namespace, "-l", "owner=helm,name="+a.Name))
	}
	return c.planManifest(ctx, w)
}

// planManifest plans an add-on whose objects we apply ourselves.
func (c *Client) planManifest(ctx context.Context, w *work) error {
	version, err := c.kubeVersion(true)
	if err != nil {
		return err
	}
	objects, err := c.charts.Objects(ctx, w.addon, version)
	if err != nil {
		return err
	}
	if c.config == nil {
		w.step.Action, w.step.Summary = change.Create, "create it from "+origin(w.addon)
		return nil
	}
	if err := c.planOwn(ctx, w, objects); err != nil {
		return err
	}
	labelled, err := c.labelled(ctx, w.addon.Name)
	if err != nil {
		return err
	}
	w.stale = without(labelled, objects)
	if err := c.noteRemoved(ctx, w, w.stale); err != nil {
		return err
	}
	switch {
	case len(labelled) == 0 && len(w.step.Fields) > 0:
		w.step.Action, w.step.Summary = change.Create, "apply its "+words.Count(len(w.objects), "object")
		w.step.Fields = slices.DeleteFunc(w.step.Fields, func(f change.Field) bool { return f.To == present && !strings.HasPrefix(f.Path, "StorageClass ") })
	case len(w.step.Fields) > 0:
		w.step.Action, w.step.Summary = change.Update, "apply its objects again"
	case w.adopt && w.addon.Delivery == spec.DeliveryInline:
		w.step.Action, w.step.Summary = change.Update, "take its objects over from Talos, which never updates them"
	default:
		return c.warnIfUnready(ctx, w, objects)
	}
	return nil
}

func origin(a addons.Addon) string {
	if a.Delivery == spec.DeliveryURL {
		return "a manifest that Talos fetches"
	}
	return "an inline manifest"
}

// planOwn plans the objects that are ours to apply, and not Helm's.
func (c *Client) planOwn(ctx context.Context, w *work, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		_, err := c.resource(object)
		if meta.IsNoMatchError(err) && object.GetKind() == "ExternalSecret" {
			advice := c.notServed(object)
			if c.opts.RequireKinds {
				return advice
			}
			w.warn("%s: %v; until then it is left out, and encrypted volumes cannot be mounted", w.addon.Name, advice)
			continue
		}
		w.objects = append(w.objects, object)
	}
	differences, err := c.compare(ctx, w.objects, ownManager, Tools)
	if err != nil {
		return err
	}
	for _, d := range differences {
		w.step.Fields = append(w.step.Fields, d.fields...)
		w.adopt = w.adopt || d.talosOnly
		w.warnOf(d)
	}
	return nil
}

func (c *Client) notServed(object *unstructured.Unstructured) error {
	if mapping, err := c.mapper.RESTMapping(object.GroupVersionKind().GroupKind()); err == nil {
		return fmt.Errorf("%s is %s, but the cluster serves %s: change its apiVersion",
			describe(object), object.GetAPIVersion(), mapping.GroupVersionKind.GroupVersion())
	}
	return fmt.Errorf("%s needs %s, which the cluster does not serve: install what provides it, and apply again",
		describe(object), object.GetAPIVersion())
}

// noteRemoved adds to the plan the objects that an add-on no longer has.
func (c *Client) noteRemoved(ctx context.Context, w *work, removed []*unstructured.Unstructured) error {
	for _, object := range removed {
		w.step.Fields = append(w.step.Fields, change.Field{Path: describe(object), From: present})
		if !isClass(object) {
			continue
		}
		n, err := c.volumes(ctx, object.GetName())
		if err != nil {
			return err
		}
		if n > 0 {
			w.warn("StorageClass %s goes, but is the class of %s: they keep their data, and can no longer be expanded",
				object.GetName(), words.Count(n, "volume"))
		}
	}
	return nil
}

func (c *Client) warnIfUnready(ctx context.Context, w *work, objects []*unstructured.Unstructured) error {
	problems, err := c.unready(ctx, objects)
	for _, problem := range problems {
		w.warn("%s is as the file says, but %s", w.addon.Name, problem)
	}
	return err
}

// planRemoval plans an add-on that is turned off. Only what we made goes.
func (c *Client) planRemoval(ctx context.Context, w *work) error {
	if c.config == nil || w.addon.Delivery == spec.DeliveryExternal {
		return nil
	}
	var err error
	if w.history, err = c.history(ctx, w.addon); err != nil {
		return err
	}
	if w.stale, err = c.labelled(ctx, w.addon.Name); err != nil {
		return err
	}
	w.stale = slices.DeleteFunc(w.stale, func(o *unstructured.Unstructured) bool { return o.GetLabels()[addons.LabelOwner] != w.addon.Owner })
	w.release = w.history.installed() && w.history.madeBy(w.addon.Owner)
	if !w.release && len(w.stale) == 0 {
		return nil
	}
	const handOver = "to leave it running under another owner, turn it on with the delivery external"
	if w.addon.CNI {
		return errors.New("it is turned off, but it is the cluster's pod network: remove it by hand first; " + handOver)
	}
	if w.addon.Name == addons.CSI {
		n, err := c.volumes(ctx, "")
		if err != nil {
			return err
		}
		if n > 0 {
			return fmt.Errorf("it is turned off, but still has %s; %s", words.Count(n, "volume"), handOver)
		}
	}
	w.step.Action, w.step.Summary = change.Delete, "it is turned off"
	return c.noteRemoved(ctx, w, w.stale)
}

// kubeVersion returns the version to render for. Helm always takes the server's.
func (c *Client) kubeVersion(preferGiven bool) (string, error) {
	if c.config == nil || (preferGiven && c.opts.KubeVersion != "") {
		return c.opts.KubeVersion, nil
	}
	info, err := c.discovery.ServerVersion()
	if err != nil {
		return "", fmt.Errorf("asking for the version of Kubernetes: %w", err)
	}
	return info.GitVersion, nil
}
