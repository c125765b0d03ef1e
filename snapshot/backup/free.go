package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/content/indexblob"
	"github.com/kopia/kopia/repo/maintenance"
	"github.com/kopia/kopia/snapshot/snapshotgc"
	"github.com/kopia/kopia/snapshot/snapshotmaintenance"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/backup/internal/blobs"
)

// takeOverMaintenance keeps the kopia program from running its own beside ours.
func (r *Repository) takeOverMaintenance(ctx context.Context, w repo.DirectRepositoryWriter) error {
	params := maintenance.DefaultParams()
	params.Owner = w.ClientOptions().UsernameAtHost()
	return maintenance.SetParams(ctx, w, &params)
}

// removeAndFree lets remove delete snapshots, and then frees their space if it has the repository to itself.
func (r *Repository) removeAndFree(ctx context.Context, remove func(context.Context) error) (freed int64, err error) {
	err = r.run(ctx, alone, func(ctx context.Context) error {
		before, err := r.size(ctx)
		if err != nil {
			return err
		}
		// This makes room in a repository that is full, and needs none itself.
		_ = r.storage.Sweep(ctx) // Where no file was ever written, there is nothing to sweep.
		if err := r.maintain(ctx, deleteUnusedPacks); err != nil {
			return err
		}
		if err := remove(ctx); err != nil {
			return err
		}
		r.opts.OnEvent.Report(subject, progress.Working, "freeing space")
		if err := r.maintain(ctx, r.collect); err != nil {
			return fmt.Errorf("not all space was freed: %w", err)
		}
		after, err := r.size(ctx)
		if freed = max(before-after, 0); err == nil {
			r.opts.OnEvent.Report(subject, progress.Done, "freed %s, and holds %s", words.Size(freed), words.Size(after))
		}
		return err
	})
	if errors.Is(err, blobs.ErrInUse) {
		r.opts.OnEvent.Report(subject, progress.Warning, "%v, so the space is freed by the next prune", err)
		return 0, r.run(ctx, writing, remove)
	}
	return freed, err
}

func (r *Repository) size(ctx context.Context) (bytes int64, err error) {
	err = r.storage.ListBlobs(ctx, "", func(m blob.Metadata) error {
		bytes += m.Length
		return nil
	})
	return bytes, err
}

// upkeep is a part of Kopia's maintenance.
type upkeep func(context.Context, repo.DirectRepositoryWriter, maintenance.SafetyParameters) error

// maintain needs the exclusive lock. Other programs know nothing of that, so where one
// of them writes, Kopia's own margins apply, and space is freed a day or two later.
func (r *Repository) maintain(ctx context.Context, work upkeep) error {
	return r.session(ctx, func(ctx context.Context, w repo.DirectRepositoryWriter) error {
		// Kopia would take a snapshot that it cannot read for one that is gone.
		c, errCatalog := readCatalog(ctx, w)
		params, errParams := maintenance.GetParams(ctx, w)
		sessions, err := w.ContentManager().ListActiveSessions(ctx)
		if err := errors.Join(errCatalog, errParams, err); err != nil {
			return err
		}
		for _, session := range sessions {
			c.shared = c.shared || session.User != owner
		}
		switch {
		case params.Owner != "" && params.Owner != w.ClientOptions().UsernameAtHost():
			r.warnOnce("the repository's maintenance is done by " + params.Owner + ", which frees the space")
			return nil
		case c.shared:
			r.warnOnce("another program writes to the repository, so space is freed only by prunes a day or two later")
			return work(ctx, w, maintenance.SafetyFull)
		}
		return work(ctx, w, maintenance.SafetyNone)
	})
}

func (r *Repository) warnOnce(text string) {
	if r.warned != text {
		r.warned = text
		r.opts.OnEvent.Report(subject, progress.Warning, "%s", text)
	}
}

// deleteUnusedPacks removes those that no index names, as a failed backup leaves them.
func deleteUnusedPacks(ctx context.Context, w repo.DirectRepositoryWriter, safety maintenance.SafetyParameters) error {
	if safety != maintenance.SafetyNone {
		return nil
	}
	_, err := maintenance.DeleteUnreferencedPacks(ctx, w, maintenance.DeleteUnreferencedPacksOptions{}, safety)
	return err
}

// collect is Kopia's full maintenance. That rewrites packs before it deletes any, and so
// would find no room in a full repository; here the deleting comes first.
func (r *Repository) collect(ctx context.Context, w repo.DirectRepositoryWriter, safety maintenance.SafetyParameters) error {
	if safety != maintenance.SafetyNone {
		return snapshotmaintenance.Run(ctx, w, maintenance.ModeFull, true, safety)
	}
	// Our time can be a second behind that of the last backup's blocks.
	if err := snapshotgc.Run(ctx, w, true, safety, w.Time().Add(time.Minute)); err != nil {
		return fmt.Errorf("a backup may be damaged, so verify them all, and delete those that are: %w", err)
	}
	if err := awaitDeletions(ctx, w); err != nil {
		return err
	}
	_, err := w.ContentManager().CompactIndexes(ctx, indexblob.CompactOptions{AllIndexes: true, DropDeletedBefore: w.Time(), DisableEventualConsistencySafety: true})
	if err := cmp.Or(err, w.Refresh(ctx)); err != nil {
		return err
	}
	if err := deleteUnusedPacks(ctx, w, safety); err != nil {
		return err
	}
	return maintenance.RunExclusive(ctx, w, maintenance.ModeFull, true, func(ctx context.Context, run maintenance.RunParameters) error {
		return maintenance.Run(ctx, run, safety)
	})
}

// awaitDeletions waits until they are in the past: Kopia dates each a second after the write that it undoes.
func awaitDeletions(ctx context.Context, w repo.DirectRepositoryWriter) error {
	var latest time.Time
	err := w.ContentReader().IterateContents(ctx, content.IterateOptions{IncludeDeleted: true}, func(c content.Info) error {
		if c.Deleted && c.Timestamp().After(latest) {
			latest = c.Timestamp()
		}
		return nil
	})
	select {
	case <-ctx.Done():
	case <-time.After(min(latest.Sub(w.Time()), 5*time.Second)):
	}
	return err
}
