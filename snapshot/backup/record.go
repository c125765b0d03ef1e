package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/manifest"
	"github.com/kopia/kopia/repo/object"
	kopia "github.com/kopia/kopia/snapshot"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/image"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// A backup is a Kopia snapshot whose tag of this name holds its record, as JSON.
const (
	recordTag     = "kubepve.dev/backup"
	recordVersion = 1
)

// record is the stored format.
type record struct {
	Version     int               `json:"version"`
	Cluster     string            `json:"cluster"`
	Namespace   string            `json:"namespace"`
	Claim       string            `json:"claim"`
	Labels      map[string]string `json:"labels,omitempty"`
	Name        string            `json:"name"`
	Named       bool              `json:"named,omitempty"`
	Schedule    string            `json:"schedule,omitempty"`
	Created     time.Time         `json:"created"`
	Consistency string            `json:"consistency"`
	Set         string            `json:"set"`
	SetSize     int               `json:"setSize"`

	PersistentVolume string `json:"persistentVolume"`
	Handle           string `json:"handle"`
	Base             string `json:"base"`

	Image       image.Image `json:"image"`
	ClaimFile   object.ID   `json:"claimFile"`
	VolumeFile  object.ID   `json:"volumeFile"`
	Read        int64       `json:"read"`
	Added       int64       `json:"added"`
	Incremental bool        `json:"incremental,omitempty"`

	Damage string `json:"damage,omitempty"`
}

// doubtLabels are those of a Kopia manifest which says that damage was found in a claim's backups, and
// that none has checked its blocks since. It outlasts the damaged backup, as the blocks may.
func (s stored) doubtLabels() map[string]string {
	return map[string]string{manifest.TypeLabelKey: doubtType, "cluster": s.Cluster, "claim": s.key()}
}

const doubtType = "kubepve.dev/doubt"

func newRecord(b snapshot.Backup) record {
	return record{
		Version: recordVersion, Cluster: b.Cluster, Namespace: b.Namespace, Claim: b.Claim, Labels: b.Labels,
		Name: b.Name, Named: b.Named, Schedule: b.Schedule, Created: b.Created, Consistency: string(b.Consistency), Set: b.Set, SetSize: b.SetSize,
		PersistentVolume: b.PersistentVolume, Handle: b.Handle, Base: b.Base,
	}
}

// stored is a backup as the repository has it.
type stored struct {
	record
	manifest *kopia.Manifest
}

func (s stored) key() string { return s.Namespace + "/" + s.Claim }

// id outlasts a change of the record, which Kopia's own ID does not.
func (s stored) id() string { return s.Set + "/" + s.key() }

func (s stored) describe() snapshot.Backup {
	handle, _ := csi.ParseHandle(s.Handle) // Without it, the place is not shown.
	return snapshot.Backup{
		Snapshot: snapshot.Snapshot{
			Namespace: s.Namespace, Claim: s.Claim, Name: s.Name, Kind: snapshot.FromBackup, Created: s.Created, Named: s.Named, Schedule: s.Schedule,
			Size: s.Image.Size, Consistency: snapshot.Consistency(s.Consistency), Host: handle.Zone, Storage: handle.Storage, Handle: s.Handle, Cluster: s.Cluster,
		},
		ID: string(s.manifest.ID), PersistentVolume: s.PersistentVolume, Labels: s.Labels, Set: s.Set, SetSize: s.SetSize, Base: s.Base,
		Data: s.Image.Data, Read: s.Read, Added: s.Added, Incremental: s.Incremental, Damage: s.Damage,
	}
}

// save writes the record into its Kopia snapshot, and that into the repository.
func (s stored) save(ctx context.Context, w repo.RepositoryWriter) error {
	text, _ := json.Marshal(s.record) // It has only plain values.
	s.manifest.Tags[recordTag] = string(text)
	if s.manifest.ID != "" {
		return kopia.UpdateSnapshot(ctx, w, s.manifest)
	}
	_, err := kopia.SaveSnapshot(ctx, w, s.manifest)
	return err
}

// catalog is what a repository holds.
type catalog struct {
	// backups come by claim, and then oldest first.
	backups []stored
	// unreadable says why some are left out.
	unreadable error
	// shared says that another program keeps snapshots here too.
	shared bool
}

// readCatalog loads the snapshots one by one, since Kopia's own call for all leaves out those that it cannot read.
func readCatalog(ctx context.Context, rep repo.Repository) (c catalog, err error) {
	ids, err := kopia.ListSnapshotManifests(ctx, rep, nil, nil)
	if err != nil {
		return c, fmt.Errorf("reading the list of backups: %w", err)
	}
	for _, id := range ids {
		s := stored{}
		if s.manifest, err = kopia.LoadSnapshot(ctx, rep, id); err != nil {
			return c, fmt.Errorf("reading snapshot %s of the repository: %w", id, err)
		}
		c.shared = c.shared || s.manifest.Source.UserName != owner
		text, ours := s.manifest.Tags[recordTag]
		if !ours {
			continue
		}
		switch err := json.Unmarshal([]byte(text), &s.record); {
		case s.Version > recordVersion:
			c.unreadable = errors.Join(c.unreadable, fmt.Errorf("a backup of %s: %w", s.manifest.Source.Path, storage.ErrNewerFormat))
		case err != nil || s.Version < 1:
			c.unreadable = errors.Join(c.unreadable, fmt.Errorf("the record of snapshot %s of the repository is not understood", id))
		default:
			c.backups = append(c.backups, s)
		}
	}
	slices.SortFunc(c.backups, func(a, b stored) int {
		return cmp.Or(cmp.Compare(a.key(), b.key()), a.Created.Compare(b.Created), cmp.Compare(a.manifest.ID, b.manifest.ID))
	})
	return c, nil
}

// find returns a backup that was listed earlier.
func (c catalog) find(b snapshot.Backup) (stored, error) {
	for _, s := range c.backups {
		if s.Set == b.Set && s.Namespace == b.Namespace && s.Claim == b.Claim {
			return s, nil
		}
	}
	return stored{}, fmt.Errorf("backup %s has been deleted: %w", strconv.Quote(b.Name), snapshot.ErrNotFound)
}
