package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
)

func (r *Repository) look(ctx context.Context) (c catalog, err error) {
	// A prune that moves the list between two reads is over by the second try.
	for range 2 {
		err = r.run(ctx, looking, func(ctx context.Context) (err error) {
			c, err = readCatalog(ctx, r.kopia)
			return err
		})
		if err == nil || errors.Is(err, snapshot.ErrArchive) {
			break
		}
	}
	return c, err
}

// Backups implements [snapshot.Archive].
func (r *Repository) Backups(ctx context.Context) ([]snapshot.Backup, error) {
	c, err := r.look(ctx)
	return describe(c.backups), errors.Join(err, c.unreadable)
}

// List returns the backups of the chosen claims, by claim and then oldest first. They are
// every cluster's, unless the selection names one. If some cannot be read it
// returns the rest, and an error.
//
// A selection's workloads, here and elsewhere, first need the Resolve of a [snapshot.Client].
func (r *Repository) List(ctx context.Context, selection snapshot.Selection) ([]snapshot.Backup, error) {
	c, err := r.look(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := c.choose(selection)
	return describe(chosen), errors.Join(err, c.unreadable)
}

func describe(all []stored) []snapshot.Backup {
	backups := make([]snapshot.Backup, len(all))
	for i, s := range all {
		backups[i] = s.describe()
	}
	return backups
}

func (s stored) isIn(selection snapshot.Selection) bool {
	return selection.MatchesCluster(s.Cluster) && selection.Matches(s.Namespace, s.Claim, s.Labels)
}

// choose also returns an error for each claim that was named, and has no backups.
func (c catalog) choose(selection snapshot.Selection) (chosen []stored, err error) {
	if err := selection.Check(); err != nil {
		return nil, err
	}
	if len(selection.Workloads) > 0 {
		return nil, errors.New("a repository knows claims and no workloads, so resolve the selection first")
	}
	var known []string
	for _, s := range c.backups {
		if s.isIn(selection) {
			chosen = append(chosen, s)
		} else if slices.Contains(selection.Namespaces, s.Namespace) && selection.MatchesCluster(s.Cluster) {
			known = append(known, s.Claim)
		}
	}
	for _, name := range selection.Claims {
		if namespace := selection.Namespaces[0]; selection.Matches(namespace, name, nil) && !slices.ContainsFunc(chosen, func(s stored) bool { return s.Claim == name }) {
			err = errors.Join(err, c.notFound("a backup of claim "+namespace+"/"+name, name, known, selection))
		}
	}
	return chosen, err
}

// ErrOtherCluster comes with an error for backups that are there, but are another cluster's.
var ErrOtherCluster = errors.New("another cluster has backups of these names")

func (c catalog) notFound(what, name string, known []string, selection snapshot.Selection) error {
	err := fmt.Errorf("%s: %w", what, snapshot.ErrNotFound)
	if near := words.Suggest(name, known); near != "" {
		return fmt.Errorf("%w; did you mean %s?", err, near)
	}
	for _, s := range slices.Backward(c.backups) {
		if !selection.MatchesCluster(s.Cluster) && selection.Matches(s.Namespace, s.Claim, s.Labels) {
			return fmt.Errorf("%w; %w: %s", err, ErrOtherCluster, snapshot.ShortID(s.Cluster))
		}
	}
	return err
}

// named narrows a choice to one name, unless that is empty.
func (c catalog) named(selection snapshot.Selection, name string) ([]stored, error) {
	chosen, err := c.choose(selection)
	if err != nil {
		return nil, err
	}
	var names []string
	newest := map[string]time.Time{}
	for _, s := range chosen {
		names, newest[s.Cluster+s.key()] = append(names, s.Name), s.Created
	}
	chosen = slices.DeleteFunc(chosen, func(s stored) bool {
		return name != "" && s.Name != name && (name != snapshot.LatestBackup || s.Created.Before(newest[s.Cluster+s.key()]))
	})
	if len(chosen) == 0 {
		return nil, errors.Join(c.notFound(strings.TrimSpace("a backup "+name)+" of the chosen claims", name, names, selection), c.unreadable)
	}
	return chosen, nil
}
