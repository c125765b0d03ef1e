package storage

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Kind says how a snapshot came to be.
type Kind string

// The kinds of snapshot.
const (
	// Regular snapshots come from [Storage.Create].
	Regular Kind = "snapshot"
	// Undo copies hold what a volume held before a restore.
	Undo Kind = "undo"
	// Legacy snapshots are logical volumes named VOLUME_snap_YYYYMMDD_HHMM or
	// VOLUME_pre_restore_YYYYMMDD_HHMM, as a widely used script leaves them.
	// They have no Origin.
	Legacy Kind = "legacy"
)

// Mixed is the Consistency of an undo copy of a Ceph RBD image whose rollback was
// cut short. It may hold parts of both the old and the new contents.
const Mixed = "mixed"

// Origin is what a snapshot remembers for its maker. This package stores it
// with the snapshot, and gives it no meaning.
type Origin struct {
	Cluster     string `json:"cluster,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Claim       string `json:"claim,omitempty"`
	Set         string `json:"set,omitempty"`
	Consistency string `json:"consistency,omitempty"`
	// SetSize is how many volumes the set was planned with, or 0 if not known.
	SetSize int `json:"setSize,omitempty"`
	// Schedule names the schedule that took the snapshot, if that has a name.
	Schedule string `json:"schedule,omitempty"`
	// AutoNamed means that the name is from [AutoName], and no person chose it.
	AutoNamed bool `json:"autoNamed,omitempty"`
	// Extra is for a few more short facts.
	Extra map[string]string `json:"extra,omitempty"`
}

// Snapshot is the contents of a volume at one moment.
type Snapshot struct {
	// Volume and Name identify the snapshot on its storage. The volume may
	// have been deleted.
	Volume string `json:"volume"`
	Name   string `json:"name"`
	Kind   Kind   `json:"kind"`
	Origin
	Created time.Time `json:"created"`
	// Size is that of the volume at the time, not the space that is used.
	Size int64 `json:"size"`
	// Object is where an administrator finds the snapshot on the host.
	Object string `json:"object"`
}

const undoPrefix = "undo-"

var (
	snapshotName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,62}$`)
	legacyName   = regexp.MustCompile(`^(snap|pre_restore)_([0-9]{8}_[0-9]{4})$`)
)

// CheckName says what is wrong with a name for a new snapshot, if anything.
func CheckName(name string) error {
	if !snapshotName.MatchString(name) {
		return fmt.Errorf("snapshot name %q must be 1 to 63 lower-case letters, digits, dots and hyphens, and start with a letter or digit", name)
	}
	if strings.HasPrefix(name, undoPrefix) {
		return fmt.Errorf("snapshot name %q starts with %q, which is kept for undo copies", name, undoPrefix)
	}
	return nil
}

// UndoName returns the name of the undo copy that a restore leaves.
func UndoName(restoreID string) string { return undoPrefix + restoreID }

// object returns the storage type's name for an existing snapshot of any kind.
func (s *Storage) object(volume, name string) (string, error) {
	if err := s.checkVolume(volume); err != nil {
		return "", err
	}
	if !snapshotName.MatchString(name) && !legacyName.MatchString(name) {
		return "", fmt.Errorf("%w: no snapshot can be named %q", ErrNotFound, name)
	}
	return s.kind.Object(volume, name), nil
}

func (s *Storage) stagedObject(volume, purpose string) string {
	return s.kind.Object(volume, script.StagedPrefix+purpose)
}
