package snapshot

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// An Archive keeps backups away from the hosts. The Repository of package backup is one.
type Archive interface {
	// ID is eight hexadecimal digits that tell it from other archives.
	ID() string
	// Backups returns all, by claim and then oldest first. If some cannot be read
	// it returns the rest, and an error.
	Backups(ctx context.Context) ([]Backup, error)
	// Store makes a backup, which appears whole or not at all.
	Store(ctx context.Context, source Source) (Backup, error)
	// InUse reports whether another program is at work in it, or may be.
	InUse(ctx context.Context) bool
	// Manifests returns the claim and its volume as they were at the backup.
	Manifests(ctx context.Context, of Backup) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error)
	// Image returns a backup's bytes. Its Read checks each before it hands it over.
	Image(of Backup) storage.Image
}

// ErrArchive comes with a failure of an [Archive] as a whole, such as one that is
// full or out of reach.
var ErrArchive = errors.New("the repository cannot be used")

// Backup is a whole copy of a volume in an [Archive]. Its Host, Storage and Handle
// say where the volume was.
type Backup struct {
	Snapshot
	// ID is the archive's own name for it.
	ID               string            `json:"id"`
	PersistentVolume string            `json:"persistentVolume"`
	Labels           map[string]string `json:"labels,omitempty"`
	// Set is the same for the SetSize backups that were planned together.
	Set     string `json:"set"`
	SetSize int    `json:"setSize"`
	// Base names the snapshot that it is a copy of.
	Base string `json:"-"`
	// Data is the room that it takes on a host. Read is how much was read there to
	// make it, and Added how much the archive grew.
	Data  int64 `json:"data"`
	Read  int64 `json:"read"`
	Added int64 `json:"added"`
	// Incremental means that only what had changed was read.
	Incremental bool `json:"incremental,omitempty"`
	// Damage says why it could not be read back, when that was last tried.
	Damage string `json:"damage,omitempty"`
}

// Source is a snapshot on its way into an [Archive].
type Source struct {
	// Backup lacks what only the archive can know.
	Backup Backup
	Claim  *corev1.PersistentVolumeClaim
	Volume *corev1.PersistentVolume
	// Bases name the volume's earlier snapshots that it can be compared with, oldest first.
	Bases []string
	// Open returns the pieces in which it differs from a base, if the image is relative.
	// Otherwise, as for no base, the pieces are all that is not zeros.
	Open func(ctx context.Context, base string) (image storage.Image, relative bool, err error)
}
