package backup

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/kopia/kopia/repo"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/retention"
)

// RemovePlan is what [Repository.Remove] will do.
type RemovePlan struct {
	Remove []snapshot.Backup `json:"remove"`
	// Kept counts the claims' other backups, and a prune lists them in Keep.
	Kept     int      `json:"kept"`
	Keep     []Kept   `json:"keep,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	// decide makes the plan anew, and takes only backups that were approved.
	decide  func(c catalog, approved func(stored) bool) (*RemovePlan, error)
	targets []stored
}

// Kept is a backup that a prune leaves.
type Kept struct {
	snapshot.Backup
	Reasons []string `json:"reasons"`
}

// Removed is the outcome of a plan.
type Removed struct {
	Backups []snapshot.Backup `json:"backups"`
	// Freed is how much smaller the repository has become.
	Freed int64 `json:"freed"`
}

// PlanPrune finds the backups that keep lets go, and changes nothing. The selection has to
// name their cluster. The rules are those for snapshots: a volume keeps its newest backup
// that is not known to be damaged, and a set goes whole or not at all.
func (r *Repository) PlanPrune(ctx context.Context, selection snapshot.Selection, keep retention.Policy) (*RemovePlan, error) {
	if keep.UndoLast != 0 || keep.UndoWithin != 0 {
		return nil, errors.New("a repository has no undo copies, so it takes no rule for them")
	}
	if err := keep.Check(); err != nil {
		return nil, err
	}
	return r.plan(ctx, selection, func(c catalog, approved func(stored) bool) (*RemovePlan, error) {
		return c.prune(selection, keep, approved)
	})
}

// staleAfter is how far behind the newest backup a volume's own may be, for it to count as in use.
const staleAfter = 7 * 24 * time.Hour

func (s stored) volume() string { return s.Cluster + "/" + s.PersistentVolume }

func (c catalog) prune(selection snapshot.Selection, keep retention.Policy, approved func(stored) bool) (*RemovePlan, error) {
	chosen, err := c.named(selection, "")
	if err != nil {
		return nil, err
	}
	if keep.Schedule != "" && !slices.ContainsFunc(c.backups, func(s stored) bool { return s.Schedule == keep.Schedule }) {
		return nil, fmt.Errorf("a backup of schedule %s: %w", keep.Schedule, snapshot.ErrNotFound)
	}
	// The last backups of a volume that the newest ones lack stay for good, and
	// must not hold the rest of their sets for as long.
	last := slices.MaxFunc(chosen, func(a, b stored) int { return a.Created.Compare(b.Created) })
	current := map[string]bool{}
	for _, s := range c.backups {
		current[s.volume()] = current[s.volume()] || s.Set == last.Set || last.Created.Sub(s.Created) < staleAfter
	}
	copies := make([]retention.Copy, len(c.backups))
	for i, s := range c.backups {
		copies[i] = retention.Copy{Volume: s.volume(), Claim: s.key(), Created: s.Created, Set: s.Set, Schedule: s.Schedule, Named: s.Named, Orphaned: !current[s.volume()]}
		switch {
		case !s.isIn(selection):
			copies[i].Exempt = "not chosen"
		case s.Damage != "":
			// It takes no good backup's place, and most of it can still be read.
			copies[i].Exempt, copies[i].Orphaned = "damaged, so deleted only by its name", true
		case !approved(s):
			copies[i].Hold = "not in the plan"
		}
	}
	reasons := keep.Apply(copies, time.Now())

	plan := &RemovePlan{}
	for i, s := range c.backups {
		switch {
		case !s.isIn(selection):
		case len(reasons[i]) > 0:
			plan.Keep = append(plan.Keep, Kept{s.describe(), reasons[i]})
		default:
			plan.targets = append(plan.targets, s)
		}
	}
	plan.Kept = len(plan.Keep)
	return plan, nil
}

// PlanDelete finds the chosen claims' backups of one name, and changes nothing. The selection
// has to name their cluster. Unlike a prune it takes a volume's last backup, and part of a set.
func (r *Repository) PlanDelete(ctx context.Context, selection snapshot.Selection, name string) (*RemovePlan, error) {
	if name == "" || name == snapshot.LatestBackup {
		return nil, errors.New("a backup is deleted by its own name")
	}
	return r.plan(ctx, selection, func(c catalog, approved func(stored) bool) (*RemovePlan, error) {
		chosen, err := c.named(selection, name)
		all, _ := c.choose(selection)
		plan := &RemovePlan{targets: slices.DeleteFunc(chosen, func(s stored) bool { return !approved(s) })}
		plan.Kept = len(all) - len(plan.targets)
		for _, claim := range selection.Claims {
			if err == nil && selection.Matches(selection.Namespaces[0], claim, nil) && !slices.ContainsFunc(plan.targets, func(s stored) bool { return s.Claim == claim }) {
				err = fmt.Errorf("claim %s/%s: backup %q: %w", selection.Namespaces[0], claim, name, snapshot.ErrNotFound)
			}
		}
		for _, s := range plan.targets {
			if !slices.ContainsFunc(all, func(other stored) bool { return other.key() == s.key() && other.Name != name && other.Damage == "" }) {
				plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is the last backup of %s", name, s.key()))
			}
			if i := slices.IndexFunc(c.backups, func(other stored) bool { return other.Set == s.Set && !other.isIn(selection) }); i >= 0 {
				plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is a set that other claims keep, such as %s; they can then not be restored to it together", name, c.backups[i].key()))
			}
		}
		plan.Warnings = slices.Compact(plan.Warnings)
		return plan, err
	})
}

func (r *Repository) plan(ctx context.Context, selection snapshot.Selection, decide func(catalog, func(stored) bool) (*RemovePlan, error)) (*RemovePlan, error) {
	if selection.Cluster == "" {
		return nil, errors.New("say whose backups are to be removed: resolve the selection, or give it a cluster")
	}
	c, err := r.look(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := decide(c, func(stored) bool { return true })
	if err != nil {
		return nil, err
	}
	if plan.Remove, plan.decide = describe(plan.targets), decide; c.unreadable != nil {
		plan.Warnings = append(plan.Warnings, c.unreadable.Error())
	}
	return plan, nil
}

// Remove carries out a plan from [Repository.PlanPrune] or [Repository.PlanDelete]. It decides
// afresh, and deletes only what both that and the plan let go. Then it frees the space that no
// backup needs, unless others are using the repository: that is left to the next time.
// It returns the backups that are gone, also with an error.
func (r *Repository) Remove(ctx context.Context, plan *RemovePlan) (Removed, error) {
	result := Removed{Backups: []snapshot.Backup{}}
	if plan.decide == nil || !reflect.DeepEqual(plan.Remove, describe(plan.targets)) {
		return result, fmt.Errorf("it is not as a Plan method returned it: %w", snapshot.ErrStalePlan)
	}
	approved := map[string]bool{}
	for _, s := range plan.targets {
		approved[s.id()] = true
	}
	remove := func(ctx context.Context) error {
		if len(approved) == 0 {
			return nil
		}
		var now *RemovePlan
		err := r.session(ctx, func(ctx context.Context, w repo.DirectRepositoryWriter) error {
			c, err := readCatalog(ctx, w)
			if err == nil {
				now, err = plan.decide(c, func(s stored) bool { return approved[s.id()] })
			}
			if err != nil {
				return fmt.Errorf("nothing was deleted: %w", err)
			}
			for _, s := range now.targets {
				err = errors.Join(err, w.DeleteManifest(ctx, s.manifest.ID))
			}
			return err
		})
		if err == nil {
			result.Backups = describe(now.targets)
		}
		return err
	}
	var err error
	result.Freed, err = r.removeAndFree(ctx, remove)
	if kept := len(approved) - len(result.Backups); err == nil && kept > 0 {
		r.opts.OnEvent.Report(subject, progress.Warning, "%s of the plan stayed or had gone, since the repository has changed", words.Count(kept, "backup"))
	}
	return result, err
}
