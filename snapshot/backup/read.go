package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/object"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// StepVerify is that of the events of [Repository.Verify], which count bytes.
const StepVerify progress.Step = "verify"

// Image implements [snapshot.Archive]. Damage that it meets is noted as by [Repository.Verify].
func (r *Repository) Image(of snapshot.Backup) storage.Image {
	return storage.Image{Size: of.Size, Read: func(ctx context.Context, put func(int64, []byte) error) error {
		return r.readBackup(ctx, reading, of, func(ctx context.Context, s stored) error { return s.Image.Read(ctx, r.kopia, put) })
	}}
}

func (r *Repository) readBackup(ctx context.Context, needs access, of snapshot.Backup, read func(context.Context, stored) error) error {
	err := r.run(ctx, needs, func(ctx context.Context) error {
		c, err := readCatalog(ctx, r.kopia)
		if err != nil {
			return err
		}
		s, err := c.find(of)
		if err != nil {
			return err
		}
		return read(ctx, s)
	})
	if errors.Is(err, ErrDamaged) && needs != looking {
		of.Damage = err.Error()
		r.noteDamage(ctx, []snapshot.Backup{of})
	}
	return err
}

// Verified is the outcome of a check.
type Verified struct {
	// Backups are those that were checked. One that is damaged has its Damage set.
	Backups []snapshot.Backup `json:"backups"`
	// Etcd are the backups of etcd that were checked and are whole.
	Etcd []Etcd `json:"etcd,omitempty"`
	// Bytes is how much was read back. What the volumes' backups share counts once.
	Bytes int64 `json:"bytes"`
}

// Verify reads the chosen backups back, all of their bytes. A name narrows the choice, and
// may be [snapshot.LatestBackup]. If one is damaged, the error matches [ErrDamaged].
//
// A selection of all namespaces, without a selector, covers the backups of etcd too.
//
// Damage to a volume's backup is noted in the repository. A choice of the newest then passes
// over it, and the claim's next backup replaces the blocks that its volume still has.
func (r *Repository) Verify(ctx context.Context, selection snapshot.Selection, name string) (Verified, error) {
	result := Verified{Backups: []snapshot.Backup{}}
	var (
		problems []error
		changed  []snapshot.Backup
	)
	err := r.run(ctx, reading, func(ctx context.Context) error {
		c, err := readCatalog(ctx, r.kopia)
		if err != nil {
			return err
		}
		chosen, err := c.named(selection, name)
		if err != nil && !errors.Is(err, snapshot.ErrNotFound) {
			return err
		}
		good := map[object.ID]bool{}
		for _, s := range chosen {
			bytes, damage := r.verify(ctx, s, good)
			if result.Bytes += bytes; damage != nil && !errors.Is(damage, ErrDamaged) {
				return damage
			}
			checked := s.describe()
			if checked.Damage = ""; damage != nil {
				checked.Damage, problems = damage.Error(), append(problems, fmt.Errorf("claim %s: backup %s: %w", s.key(), s.Name, damage))
			}
			if result.Backups = append(result.Backups, checked); damage != nil || s.Damage != "" {
				changed = append(changed, checked)
			}
		}
		var errEtcd error
		result.Etcd, errEtcd = r.verifyEtcd(ctx, selection, name)
		for _, b := range result.Etcd {
			result.Bytes += b.Size
		}
		problems = append(problems, c.unreadable, errEtcd)
		if len(result.Etcd) > 0 || errEtcd != nil {
			err = nil // the name is that of an etcd backup
		}
		return err
	})
	r.noteDamage(ctx, changed)
	return result, errors.Join(append(problems, err)...)
}

func (r *Repository) verify(ctx context.Context, s stored, good map[object.ID]bool) (int64, error) {
	event := progress.Event{Subject: s.key(), State: progress.Working, Step: StepVerify, TotalBytes: s.Image.Data, Message: "reading backup " + s.Name}
	_, _, err := s.readManifests(ctx, r.kopia)
	if err == nil {
		// Only the kopia program needs the directory.
		if _, err = readYAML[struct{}](ctx, r.kopia, s.manifest.RootObjectID()); err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w in its list of files: %w", ErrDamaged, err)
		}
	}
	if err == nil {
		err = s.Image.Verify(ctx, r.kopia, good, func(bytes int) {
			if event.Bytes += int64(bytes); r.opts.OnEvent != nil && event.Bytes <= event.TotalBytes {
				r.opts.OnEvent(event)
			}
		})
	}
	if err != nil {
		r.opts.OnEvent.In(StepVerify).Report(s.key(), progress.Failed, "backup %s cannot be read back", s.Name)
	} else {
		r.opts.OnEvent.In(StepVerify).Report(s.key(), progress.Done, "backup %s is whole, with %s", s.Name, words.Size(s.Image.Data))
	}
	return event.Bytes, err
}

// noteDamage stores each backup's Damage, or that it has none any more.
func (r *Repository) noteDamage(ctx context.Context, backups []snapshot.Backup) {
	if len(backups) == 0 {
		return
	}
	err := r.write(ctx, func(ctx context.Context, w repo.DirectRepositoryWriter) error {
		c, err := readCatalog(ctx, w)
		for _, b := range backups {
			s, gone := c.find(b)
			if gone != nil {
				continue
			}
			if s.Damage = b.Damage; b.Damage != "" {
				_, errDoubt := w.PutManifest(ctx, s.doubtLabels(), struct{}{})
				err = errors.Join(err, errDoubt)
			}
			err = errors.Join(err, s.save(ctx, w))
		}
		return err
	})
	if err != nil {
		r.opts.OnEvent.Report(subject, progress.Warning, "the outcome of the check could not be noted in the repository: %v", err)
	}
}
