package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// overlay reads a snapshot onto an image, and returns how many bytes that took.
func (d disk) overlay(image []byte, of storage.Snapshot, base *storage.Snapshot) (read int, relative bool) {
	d.tb.Helper()
	contents, err := d.Contents(d.ctx, of, base)
	must(d.tb, err)
	if !contents.Relative {
		clear(image)
	}
	must(d.tb, contents.Read(d.ctx, func(offset int64, data []byte) error {
		read += copy(image[offset:], data)
		return nil
	}))
	return read, contents.Relative
}

func (d disk) wantImage(want []byte) {
	d.tb.Helper()
	got, err := d.Read(d.ctx, d.name, int64(len(want)))
	must(d.tb, err)
	if !bytes.Equal(got, want) {
		d.tb.Fatalf("%s does not hold the image", d.name)
	}
}

// sparseImage has 16 MiB, of which 6 are data that would do harm as shell commands.
func sparseImage() (whole []byte, _ storage.Image) {
	data := make([]byte, 6*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	copy(data, "\nend 0\nexit 7\n")
	whole = slices.Concat(data[:mib], make([]byte, 7*mib), data[mib:], make([]byte, 3*mib))
	return whole, imageOf(whole)
}

// imageOf hands over every byte, the zeros too.
func imageOf(whole []byte) storage.Image {
	return storage.Image{Size: int64(len(whole)), Read: func(_ context.Context, put func(int64, []byte) error) error {
		for offset := 0; offset < len(whole); offset += mib / 4 {
			if err := put(int64(offset), whole[offset:min(offset+mib/4, len(whole))]); err != nil {
				return err
			}
		}
		return nil
	}}
}

func TestASnapshotIsReadAsItWasWhileItsVolumeIsInUse(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "monday")
		monday := d.snapshot("monday")
		d.write("tuesday")
		d.snapshot("tuesday")
		// On ZFS, this moves the first snapshot to another dataset.
		d.swap(d.plan("first", "tuesday"))
		must(t, d.Hold(d.ctx, d.name))
		got, want := make([]byte, monday.Size), slices.Concat(block("monday"), make([]byte, 4*mib))[:4*mib]
		if d.overlay(got, monday, nil); !bytes.Equal(got, want) {
			t.Errorf("got %d bytes that start %.24q", len(got), got)
		}

		contents, err := d.Contents(d.ctx, monday, nil)
		must(t, err)
		full := errors.New("the disk is full")
		wantError(t, contents.Read(d.ctx, func(int64, []byte) error { return full }), full)
		must(t, d.Release(d.ctx, d.name))
		must(t, errorOf(d.Delete(d.ctx, monday)))
		if err := contents.Read(d.ctx, func(int64, []byte) error { return nil }); err == nil {
			t.Error("a deleted snapshot was read")
		}
	})
}

func TestAnImageIsWrittenThinAndOnlyItsChangesAreReadAgain(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		want, image := sparseImage()
		d := r.disk(t, r.newName())
		must(t, d.WriteVolume(d.ctx, d.name, image))
		wantError(t, d.WriteVolume(d.ctx, d.name, imageOf(make([]byte, mib))), storage.ErrExists)
		must(t, d.Hold(d.ctx, d.name))
		must(t, d.Release(d.ctx, d.name))
		d.wantImage(want)

		got, monday := make([]byte, len(want)), d.snapshot("monday")
		if read, relative := d.overlay(got, monday, nil); read != 6*mib || relative || !bytes.Equal(got, want) {
			t.Errorf("read %d bytes; relative: %t; equal: %t", read, relative, bytes.Equal(got, want))
		}
		d.write("tuesday")
		tuesday := d.snapshot("tuesday")
		copy(want, block("tuesday"))
		read, relative := d.overlay(got, tuesday, &monday)
		if relative != d.TracksChanges() || relative && read > 2*len(block("tuesday")) || !bytes.Equal(got, want) {
			t.Errorf("read %d bytes; relative: %t; equal: %t", read, relative, bytes.Equal(got, want))
		}

		must(t, errorOf(d.Delete(d.ctx, monday)))
		if _, relative := d.overlay(got, tuesday, &monday); relative || !bytes.Equal(got, want) {
			t.Errorf("without its base: relative: %t; equal: %t", relative, bytes.Equal(got, want))
		}
		wantError(t, errorOf(d.Contents(d.ctx, monday, nil)), storage.ErrNotFound)
	})
}

func TestAnImageThatBreaksOffLeavesNoVolume(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		want, image := sparseImage()
		d, broken := r.disk(t, r.newName()), errors.New("a block is damaged")
		image.Read = func(ctx context.Context, put func(int64, []byte) error) error {
			return errors.Join(imageOf(want[:10*mib]).Read(ctx, put), broken)
		}
		wantError(t, d.WriteVolume(d.ctx, d.name, image), broken)
		if v, exists := d.inspect().Volumes[d.name]; exists {
			t.Fatalf("there is %+v", v)
		}
		d.wantNothingStaged()
		_, image = sparseImage()
		must(t, d.WriteVolume(d.ctx, d.name, image))
		must(t, d.Hold(d.ctx, d.name))
		must(t, d.Release(d.ctx, d.name))
		d.wantImage(want)
	})
}

func (d disk) writeSnapshot(name string, image storage.Image) error {
	return d.WriteSnapshot(d.ctx, storage.Snapshot{Volume: d.name, Name: name, Origin: origin, Created: time.Now()}, image)
}

func TestAWrittenSnapshotIsRestoredLikeAnyOther(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "monday")
		d.snapshot("monday")
		d.write("today")
		larger, image := sparseImage()
		must(t, d.Hold(d.ctx, d.name))
		must(t, d.writeSnapshot("larger", image))
		must(t, d.Release(d.ctx, d.name))
		wantError(t, d.writeSnapshot("monday", image), storage.ErrExists)
		wantError(t, errorOf(d.Create(d.ctx, storage.Request{Volume: d.name, Name: "larger"})), storage.ErrExists)
		d.swap(d.plan("first", "larger"))
		d.wantImage(larger)
		// A guest is slow, and from here on it runs the same commands as for any snapshot.
		if kind := r.config.Type; !*allFaults && (kind == "lvmthin" || kind == "zfspool") {
			must(t, errorOf(d.Delete(d.ctx, storage.Snapshot{Volume: d.name, Name: "larger"})))
			d.wantSnapshots("monday", "undo-first")
			return
		}

		// Nothing of the old contents may show through a hole, or past the end.
		smaller := slices.Concat(make([]byte, mib), block("smaller"), make([]byte, 16*mib))[:16*mib]
		must(t, d.writeSnapshot("smaller", imageOf(smaller[:4*mib])))
		second := d.plan("second", "smaller")
		if got := d.swap(second); got.Size != 16*mib || got.SnapshotSize != 4*mib {
			t.Errorf("got %+v", got)
		}
		d.wantImage(smaller)
		must(t, d.Abort(d.ctx, second))
		d.wantImage(larger)

		all := d.wantSnapshots("monday", "larger", "undo-first", "smaller", "undo-second", "undo-second-abort").Snapshots
		got := make([]byte, 16*mib)
		if d.overlay(got, all[1], nil); !bytes.Equal(got, larger) {
			t.Error("the written snapshot reads differently")
		}
		if d.overlay(got, all[5], &all[4]); !bytes.Equal(got, smaller) {
			t.Error("the changes that a restore made are not all seen")
		}
		if d.overlay(got, all[2], nil); !bytes.HasPrefix(got, block("today")) {
			t.Errorf("the undo copy starts %.24q", got)
		}
		must(t, errorOf(d.Delete(d.ctx, all[1], all[3])))
		disks, err := d.Disks(d.ctx)
		if d.wantSnapshots("monday", "undo-first", "undo-second", "undo-second-abort"); err != nil || disks[d.name] != 16*mib {
			t.Errorf("Proxmox lists %v: %v", disks, err)
		}
	})
}

func TestAKillWhileAnImageIsRefilledLosesNothing(t *testing.T) {
	t.Parallel()
	d := rbdRig(t).newDisk(t, "present")
	must(t, d.writeSnapshot("written", imageOf(block("written"))))
	shims := d.newShims(`rbd\ resize*|rbd\ import-diff*`)
	// The image has no size after the first, and is whole but too small after the third.
	for _, n := range []int{1, 3} {
		for _, abort := range []bool{true, false} {
			d.write("present")
			r := d.plan(fmt.Sprint(abort, "-", n), "written")
			if _, err := shims.with(dies, n).Swap(d.ctx, r); err == nil || d.inspect().Interrupted[d.name] != r.ID {
				t.Fatalf("killed at command %d, it is not reported as interrupted: %v", n, err)
			}
			want := "written"
			if abort {
				must(t, d.Abort(d.ctx, r))
				want = "present"
			} else {
				d.swap(r)
			}
			d.wantImage(slices.Concat(block(want), make([]byte, 4*mib))[:4*mib])
		}
	}
}

func TestThePoolsMetadataSnapshotIsNeitherLeftNorTakenFromAnother(t *testing.T) {
	t.Parallel()
	d := lvmRig(t).newDisk(t, "monday")
	monday := d.snapshot("monday")
	d.shell("dd if=/dev/zero of=/dev/pve/%s bs=64k seek=20 count=1 2>&1; blkdiscard -l 65536 /dev/pve/%[1]s", d.name)
	tuesday := d.snapshot("tuesday")
	want, err := d.Read(d.ctx, d.name, 4*mib)
	must(t, err)
	const message = "dmsetup message pve-data-tpool 0 %s_metadata_snap"
	check := func(wantRelative bool) {
		t.Helper()
		got := slices.Concat(block("monday"), make([]byte, 4*mib))[:4*mib]
		if _, relative := d.overlay(got, tuesday, &monday); relative != wantRelative || !bytes.Equal(got, want) {
			t.Errorf("relative: %t; equal: %t", relative, bytes.Equal(got, want))
		}
	}
	check(true)
	// Reserving fails if it is reserved, and releasing if it is not.
	d.shell(message, "reserve")
	check(false)
	if usage, err := d.Measure(d.ctx, monday); err == nil || usage[0] != (storage.Usage{}) {
		t.Errorf("without the metadata snapshot, got %+v, %v", usage, err)
	}
	d.shell(message+"; "+message+"; touch /var/lib/kubepve/lvm/pve/data.reserved", "release", "reserve")
	check(true)
	must(t, errorOf(d.Measure(d.ctx, monday)))
	d.shell(message+"; "+message, "reserve", "release")
}
