package storage_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// piecesOf gives these ranges of an image.
func piecesOf(whole []byte, extents ...storage.Extent) storage.Image {
	return storage.Image{Size: int64(len(whole)), Read: func(_ context.Context, put func(int64, []byte) error) error {
		for _, e := range extents {
			if err := put(e.Offset, whole[e.Offset:e.Offset+e.Length]); err != nil {
				return err
			}
		}
		return nil
	}}
}

func TestAPatchWritesItsPiecesAndNoMore(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		want := make([]byte, 4*mib)
		d := r.disk(t, r.newName())
		patch := storage.Patch{ID: "move", Epoch: 2, Volume: d.name}
		must(t, d.WriteVolume(d.ctx, d.name, piecesOf(want)))
		if strings.HasSuffix(d.name, ".qcow2") {
			wantError(t, d.Patch(d.ctx, patch, piecesOf(want)), storage.ErrUnsupported)
			return
		}
		if r.config.Type == "zfspool" {
			d.shell("volume=%[2]s dataset=%[1]s/%[2]s\n"+mountDataset+"ln -s /mnt/$volume/disk /dev/zvol/$dataset", r.config.Pool, d.name)
		}
		copy(want[mib-100:], bytes.Repeat([]byte("first"), mib/4))
		must(t, d.Patch(d.ctx, patch, imageOf(want)))
		clear(want[mib+8192 : mib+2*8192])
		copy(want[3*mib+512:], "second")
		patch.Relative = true
		must(t, d.Patch(d.ctx, patch, piecesOf(want, storage.Extent{Offset: mib + 8192, Length: 8192}, storage.Extent{Offset: 3*mib + 512, Length: 512})))
		if taken, err := d.Allocated(d.ctx, d.name); err != nil || taken <= 0 || taken > 5*mib {
			t.Errorf("it takes %d bytes: %v", taken, err)
		}

		patch.Epoch = 1
		wantError(t, d.Patch(d.ctx, patch, imageOf(bytes.Repeat([]byte("late"), mib))), storage.ErrTakenOver)
		d.wantImage(want)
		d.wantSnapshots()
	})
}

// change writes to a range of a volume or, with no data, discards it, as a guest does.
func (d disk) change(offset, length int, data []byte) {
	d.tb.Helper()
	var err error
	switch host := d.proxmox.(type) {
	case server:
		script := fmt.Sprintf("dd of=/dev/pve/%s bs=4096 seek=%d iflag=fullblock conv=fsync status=none", d.name, offset/4096)
		if data == nil {
			script = fmt.Sprintf("blkdiscard -o %d -l %d /dev/pve/%s", offset, length, d.name)
		}
		_, err = host.hosts.Run(d.ctx, "pve1", "[ -e /dev/pve/"+d.name+" ] || lvchange -ay -K pve/"+d.name+"\n"+script, bytes.NewReader(data))
	case rbdImages:
		kind := map[bool]string{true: "z", false: "w"}[data == nil]
		record := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64([]byte("rbd diff v1\n"+kind), uint64(offset)), uint64(length))
		_, err = host.run(d.ctx, d.name, "$rbd import-diff - $image", slices.Concat(record, data, []byte("e")))
	}
	must(d.tb, err)
}

// This trusts every base, also across a restore, where package snapshot reads everything.
func TestAfterAnyHistoryEveryKeptBackupEqualsItsSnapshot(t *testing.T) {
	t.Parallel()
	for name, newRig := range map[string]func(testing.TB) rig{"lvmthin": lvmRig, "rbd": rbdRig} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opts := backup.Options{Location: filepath.Join(t.TempDir(), "repository"), Password: "secret"}
			d, seed := newRig(t).newDisk(t, "start"), rand.Uint64()
			must(t, errorOf(backup.Init(d.ctx, opts)))
			repository, err := backup.Open(d.ctx, opts)
			must(t, err)
			defer repository.Close()
			t.Log("seed", seed)

			// Every kind of step comes up, in an order and at places that the seed decides.
			const chunk = 64 << 10
			random, size := rand.New(rand.NewPCG(seed, 0)), 4*mib
			steps := strings.Split("wwwwwwdddgrbbbbp", "")
			random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
			var taken []storage.Snapshot
			for i, step := range slices.Concat([]string{"b"}, steps, []string{"b"}) {
				offset := random.IntN(size/chunk) * chunk
				length := min((1+random.IntN(20))*chunk, size-offset)
				switch step {
				case "w":
					d.change(offset+4096, length-8192, bytes.Repeat([]byte{byte(i)}, length-8192))
				case "d":
					d.change(offset, length, nil)
				case "g":
					size += 4 * mib
					must(t, d.Resize(d.ctx, d.name, int64(size)))
				case "r":
					d.swap(d.plan(fmt.Sprint("r", i), taken[random.IntN(len(taken))].Name))
				case "b":
					taken = append(taken, d.snapshot(fmt.Sprint("s", i)))
					must(t, errorOf(repository.Store(d.ctx, d.source(taken))))
				case "p":
					plan, err := repository.PlanPrune(d.ctx, snapshot.Selection{AllNamespaces: true, All: true, Cluster: snapshot.AnyCluster}, retention.Policy{Last: 2})
					must(t, err)
					must(t, errorOf(repository.Remove(d.ctx, plan)))
				}
			}

			backups, err := repository.Backups(d.ctx)
			must(t, err)
			if !slices.ContainsFunc(backups, func(b snapshot.Backup) bool { return b.Incremental }) {
				t.Error("no kept backup was built on another")
			}
			for _, b := range backups {
				got, copied := make([]byte, b.Size), d.disk(t, d.newName())
				must(t, repository.Image(b).Read(d.ctx, func(offset int64, data []byte) error { copy(got[offset:], data); return nil }))
				// A clone is read by the storage's own tools, and by no code of ours.
				must(t, errorOf(d.Clone(d.ctx, storage.Snapshot{Volume: d.name, Name: b.Base}, copied.name, 0)))
				copied.wantImage(got)
			}
		})
	}
}

// source is the newest of some snapshots, with the others as its bases.
func (d disk) source(taken []storage.Snapshot) snapshot.Source {
	newest := taken[len(taken)-1]
	source := snapshot.Source{Claim: &corev1.PersistentVolumeClaim{}, Volume: &corev1.PersistentVolume{}, Backup: snapshot.Backup{
		Set: newest.Name, Base: newest.Name, Snapshot: snapshot.Snapshot{Namespace: "shop", Claim: "db", Cluster: "lab", Name: newest.Name, Size: newest.Size, Created: time.Now()},
	}}
	for _, s := range taken {
		source.Bases = append(source.Bases, s.Name)
	}
	source.Open = func(ctx context.Context, base string) (storage.Image, bool, error) {
		var compared *storage.Snapshot
		if i := slices.Index(source.Bases, base); i >= 0 {
			compared = &taken[i]
		}
		contents, err := d.Contents(ctx, newest, compared)
		if err != nil {
			return storage.Image{}, false, err
		}
		return storage.Image{Size: newest.Size, Read: contents.Read}, contents.Relative, nil
	}
	return source
}
