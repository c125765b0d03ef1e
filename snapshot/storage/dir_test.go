package storage_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot/storage"
)

func TestAnOpenFileIsCopiedOnlyWhereThatIsInstant(t *testing.T) {
	t.Parallel()
	for fs, instant := range map[string]bool{"xfs": true, "tmpfs": false} {
		t.Run(fs, func(t *testing.T) {
			t.Parallel()
			r := lvmRig(t)
			r.config = storage.Config{Name: fs, Type: "dir", Path: "/mnt/" + r.newName() + "/it's a [$dir]"}
			d := r.disk(t, "9999/vm-9999-a.raw")
			inStorage := func(script string) string {
				return d.shell("fs=%s path='%s' file=%s\n%s", fs, strings.ReplaceAll(r.config.Path, "'", `'\''`), "images/"+d.name, script)
			}
			pid := inStorage(`mkdir -p "$path"
				if [ $fs = xfs ]; then lvcreate -L 300m -n xfs$$ pve; mkfs.xfs -K /dev/pve/xfs$$; fi >/dev/null
				mount -t $fs /dev/pve/xfs$$ "$path"; cd "$path"
				mkdir -p images/9999; echo before >$file
				exec 3<$file; sleep 600 >/dev/null 2>&1 & echo $!`)

			if got := d.inspect().Space.Instant; got != instant {
				t.Errorf("Instant is %v", got)
			}
			if !instant {
				wantError(t, errorOf(d.Create(d.ctx, storage.Request{Volume: d.name, Name: "live"})), storage.ErrNeedsQuiesce)
				d.wantSnapshots()
				d.shell("kill %s", pid)
				return
			}
			live := d.snapshot("live")
			d.wantUsage([]storage.Snapshot{live}, 0, 0)
			inStorage(`cd "$path"; echo after! >$file; sync $file; kill ` + pid + `; while [ -e /proc/` + pid + `/fd/3 ]; do sleep 0.05; done`)
			d.wantUsage([]storage.Snapshot{live}, 4096, 4096)
			d.swap(d.plan("r", "live"))
			if got := inStorage(`cat "$path/$file"`); got != "before" {
				t.Errorf("restored %q", got)
			}
		})
	}
}

func TestAFileWrittenWhileItIsCopiedGivesNoSnapshot(t *testing.T) {
	t.Parallel()
	d := rawRig(t).newDisk(t, "before")
	if d.inspect().Space.Instant {
		t.Skip("the temporary directory has reflinks, so no copy is slow")
	}
	shims, ended := d.newShims(`cp\ --sparse*`), make(chan error)
	go func(client *storage.Storage) {
		ended <- errorOf(client.Create(d.ctx, storage.Request{Volume: d.name, Name: "torn"}))
	}(shims.with(stalls, 1))
	shims.await(1)
	d.write("meanwhile")
	shims.resume()
	wantError(t, <-ended, storage.ErrNeedsQuiesce)
	d.wantSnapshots()
	d.wantNothingStaged()
}

func TestAnImageWithABackingFileIsRefused(t *testing.T) {
	t.Parallel()
	r := qcow2Rig(t)
	base, d := r.newDisk(t, "base"), r.disk(t, r.newName())
	d.shell(`cd storage/images; qemu-img create -q -f qcow2 -F qcow2 -b "$PWD/%s" %s`, base.name, d.name)
	wantError(t, errorOf(d.Create(d.ctx, storage.Request{Volume: d.name, Name: "a"})), storage.ErrUnsupported)
}

func TestStoredFormatsOfVersionOneAreReadAndNewerOnesRefused(t *testing.T) {
	t.Parallel()
	d := rawRig(t).newDisk(t, "present")
	r := d.plan("frozen", "daily")
	put := func(name, line string) {
		d.shell(`dir=storage/images/kubepve/%s; mkdir -p $dir; echo '%s' >$dir/%s`, d.name, line, name)
	}
	put("daily.img", "old")
	put("daily.record", "4194304 kubepve.v1:claim=data&name=daily&time=2026-01-02T03:04:05Z&volume="+d.name)
	put("future.img", "newer")
	put("future.record", "4194304 kubepve.v2:anything")
	put("ledger", "1 frozen 3 swapped 1234-1767323045.000000000 8388608 4194304")

	report := d.wantSnapshots("daily")
	if got := report.Snapshots[0]; got.Claim != "data" || got.Size != 4*mib || got.Created.Unix() != 1767323045 {
		t.Errorf("read %+v", got)
	}
	wantError(t, errors.Join(report.Unreadable...), storage.ErrNewerFormat)
	wantError(t, errorOf(d.Swap(d.ctx, r)), storage.ErrTakenOver)
	r.Epoch = 3
	if got := d.swap(r); got.Size != 8*mib || got.SnapshotSize != 4*mib {
		t.Errorf("the finished swap is reported as %+v", got)
	}

	put("ledger", "2 whatever comes")
	wantError(t, errorOf(d.Swap(d.ctx, r)), storage.ErrNewerFormat)
	wantError(t, errorOf(d.Delete(d.ctx, report.Snapshots[0])), storage.ErrNewerFormat)
	d.wantContents("present")
}
