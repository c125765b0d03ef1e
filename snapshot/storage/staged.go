package storage

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// StagedCopy is a copy that a restore, a clone or a write has made and has not put in place.
// Its run may still be going on. It has no record, so nothing says which cluster's it is.
type StagedCopy struct {
	// Volume is the one that it was to become, or to be a snapshot of.
	Volume string
	// Size is that of the copy or, on ZFS, the room that it takes.
	Size int64
	// Created is the zero time if it is not known.
	Created time.Time
	// Object is where an administrator finds the copy on the host.
	Object string

	purpose string
}

var stagedPurpose = regexp.MustCompile(`^[a-z0-9-]+\+?$`)

// StagedCopies lists those of every volume.
func (s *Storage) StagedCopies(ctx context.Context) ([]StagedCopy, error) {
	const op = "listing the staged copies on"
	reply := s.call(ctx, "survey_staged", nil)
	if err := reply.scan(); err != nil {
		return nil, s.wrap(op, "", err)
	}
	var found []StagedCopy
	for line := range strings.Lines(string(reply.output)) {
		words := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(words) < 6 || words[0] != "staged" || s.checkVolume(words[1]) != nil || !stagedPurpose.MatchString(words[2]) {
			continue
		}
		one := StagedCopy{Volume: words[1], purpose: words[2], Object: words[5]}
		var created int64
		if _, err := fmt.Sscan(words[3]+" "+words[4], &one.Size, &created); err != nil {
			return nil, s.wrap(op, "", fmt.Errorf("the host's report %q is not understood: %w", line, err))
		}
		if created > 0 {
			one.Created = time.Unix(created, 0).UTC()
		}
		found = append(found, one)
	}
	return found, nil
}

// DeleteStaged removes a copy that [Storage.StagedCopies] returned. It waits for a run on this
// host that is still writing it, and refuses, with [ErrInterrupted], if the volume is in mid-swap.
func (s *Storage) DeleteStaged(ctx context.Context, staged StagedCopy) error {
	err := s.checkVolume(staged.Volume)
	if err == nil && staged.purpose == "" {
		err = fmt.Errorf("%w: the storage has listed no such copy", ErrNotFound)
	}
	if err == nil {
		err = s.call(ctx, "delete_staged", script.Vars{"volume": staged.Volume, "staged": s.stagedObject(staged.Volume, staged.purpose)}).scan()
	}
	return s.wrap("deleting a staged copy of", staged.Volume, err)
}
