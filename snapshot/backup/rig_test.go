package backup

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/blob"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/blobs"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/snapshot/storage"
)

const (
	mib      = 1 << 20
	chunk    = 64 << 10
	cluster  = "0c1d2e3f-0000-4000-8000-000000000000"
	password = "correct horse"
)

var everything = snapshot.Selection{AllNamespaces: true, All: true, Cluster: cluster}

// rig is an open repository. Its methods fail the test on an error.
type rig struct {
	testing.TB
	*Repository
	opts   Options
	faults *faults

	mu     sync.Mutex
	events []string
	// want has the bytes of each backup, by name.
	want map[string][]byte
}

func newRig(tb testing.TB, opts Options) *rig {
	if t, is := tb.(*testing.T); is {
		t.Parallel()
	}
	if opts.Password = password; opts.Location == "" {
		opts.Location = tb.TempDir()
	}
	// The usual way to derive the key takes seconds under the race detector.
	if opts.format == nil {
		opts.format = &repo.NewRepositoryOptions{FormatBlockKeyDerivationAlgorithm: "pbkdf2-sha256-600000"}
	}
	r := &rig{TB: tb, opts: opts, want: map[string][]byte{}}
	made, err := Init(tb.Context(), opts)
	if r.must(err); !made {
		tb.Fatal("no repository was made")
	}
	return r.another()
}

// another opens the same repository again, as a second program would.
func (r *rig) another() *rig {
	r.Helper()
	other := &rig{TB: r.TB, opts: r.opts, want: r.want, faults: &faults{}}
	opts := r.opts
	opts.timing = blobs.Timing{Renew: 200 * time.Millisecond, Void: time.Hour}
	opts.around = func(s blob.Storage) blob.Storage { other.faults.Storage = s; return other.faults }
	opts.OnEvent = func(e progress.Event) {
		other.mu.Lock()
		defer other.mu.Unlock()
		other.events = append(other.events, e.Message)
	}
	var err error
	other.Repository, err = Open(r.Context(), opts)
	r.must(err)
	r.Cleanup(func() { _ = other.Close() })
	return other
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) refused(err, target error, wants ...string) {
	r.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		r.Fatalf("got %v, want %v %q", err, target, wants)
	}
	for _, want := range wants {
		if !strings.Contains(err.Error(), want) {
			r.Errorf("%q is not in the error: %v", want, err)
		}
	}
}

func (r *rig) said(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(strings.Join(r.events, "\n"), text)
}

// disk is a volume in memory that, like a thin pool, knows its changes by the chunk.
type disk struct {
	claim string
	data  []byte
	// base is the snapshot that was kept for the next backup.
	base     []byte
	baseName string
	// during is called once, when the first piece has been read.
	during func()
}

func newDisk(claim string, size int) *disk { return &disk{claim: claim, data: make([]byte, size)} }

func (d *disk) fill(offset, length int) *disk {
	_, _ = mathrand.NewChaCha8([32]byte([]byte(rand.Text() + "padding"))).Read(d.data[offset : offset+length])
	return d
}

func (d *disk) source(name string) snapshot.Source {
	now := bytes.Clone(d.data)
	b := snapshot.Backup{Set: name, SetSize: 1, Base: "base-" + name, PersistentVolume: "pv-" + d.claim, Snapshot: snapshot.Snapshot{
		Namespace: "shop", Claim: d.claim, Name: name, Created: time.Now(), Size: int64(len(now)), Cluster: cluster, Handle: "lab/pve1/data/vm-9999-" + d.claim,
	}}
	source := snapshot.Source{
		Backup: b, Bases: []string{d.baseName},
		Claim:  &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: d.claim, UID: "uid", Labels: map[string]string{"app": d.claim}}},
		Volume: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: b.PersistentVolume}},
	}
	source.Open = func(_ context.Context, base string) (storage.Image, bool, error) {
		before := make([]byte, len(now))
		if base != "" {
			before = d.base
		}
		return storage.Image{Size: b.Size, Read: func(_ context.Context, put func(int64, []byte) error) error {
			for at := 0; at < len(now); at += chunk {
				end := min(at+chunk, len(now))
				if bytes.Equal(now[at:end], before[at:end]) {
					continue
				}
				if err := put(int64(at), now[at:end]); err != nil {
					return err
				}
				if during := d.during; during != nil {
					d.during = nil
					during()
				}
			}
			return nil
		}}, base != "", nil
	}
	return source
}

func (r *rig) try(d *disk, name string) (snapshot.Backup, error) {
	r.want[name] = bytes.Clone(d.data)
	b, err := r.Store(r.Context(), d.source(name))
	if err == nil {
		d.base, d.baseName = r.want[name], b.Base
	}
	return b, err
}

func (r *rig) backUp(d *disk, name string) snapshot.Backup {
	r.Helper()
	b, err := r.try(d, name)
	r.must(err)
	return b
}

func (r *rig) read(b snapshot.Backup) ([]byte, error) {
	data := make([]byte, b.Size)
	return data, r.Image(b).Read(r.Context(), func(offset int64, piece []byte) error {
		copy(data[offset:], piece)
		return nil
	})
}

// whole checks that every backup holds what its disk did, and returns their names.
func (r *rig) whole() (names []string) {
	r.Helper()
	backups, err := r.Backups(r.Context())
	r.must(err)
	for _, b := range backups {
		data, err := r.read(b)
		if r.must(err); !bytes.Equal(data, r.want[b.Name]) {
			r.Fatalf("backup %s differs from its disk", b.Name)
		}
		names = append(names, b.Name)
	}
	return names
}

func (r *rig) holds(want ...string) {
	r.Helper()
	if got := r.whole(); fmt.Sprint(got) != fmt.Sprint(want) {
		r.Fatalf("the backups are %q, want %q", got, want)
	}
}

func (r *rig) tryPrune(last int) (Removed, error) {
	plan, err := r.PlanPrune(r.Context(), everything, retention.Policy{Last: last})
	if err != nil {
		return Removed{}, err
	}
	return r.Remove(r.Context(), plan)
}

func (r *rig) prune(last int) Removed {
	r.Helper()
	removed, err := r.tryPrune(last)
	r.must(err)
	return removed
}

func (r *rig) bytes() int64 {
	r.Helper()
	size, err := r.size(r.Context())
	r.must(err)
	return size
}

// voidLocks stands for the time that a killed run's lock takes to end.
func (r *rig) voidLocks() {
	r.Helper()
	locks, err := blob.ListAllBlobs(r.Context(), r.faults.Storage, "_kubepve_")
	r.must(err)
	for _, lock := range locks {
		r.must(r.faults.Storage.DeleteBlob(r.Context(), lock.BlobID))
	}
}

// faults stands between a program and its storage.
type faults struct {
	blob.Storage
	mu sync.Mutex
	// before may refuse a change. Its size is -1 for a deletion.
	before func(id blob.ID, size int) error
}

func (f *faults) set(before func(blob.ID, int) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.before = before
}

func (f *faults) check(id blob.ID, size int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.before == nil {
		return nil
	}
	return f.before(id, size)
}

func (f *faults) PutBlob(ctx context.Context, id blob.ID, data blob.Bytes, opts blob.PutOptions) error {
	if err := f.check(id, data.Length()); err != nil {
		return err
	}
	return f.Storage.PutBlob(ctx, id, data, opts)
}

func (f *faults) DeleteBlob(ctx context.Context, id blob.ID) error {
	if err := f.check(id, -1); err != nil {
		return err
	}
	return f.Storage.DeleteBlob(ctx, id)
}
