package storage_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/snapshot/storage"
)

func TestDeletingItsSnapshotsRemovesARetiredDataset(t *testing.T) {
	t.Parallel()
	d := zfsRig(t).newDisk(t, "old")
	dataset := d.config.Pool + "/" + d.name
	d.shell("zfs set compression=gzip %s; zfs set refreservation=4m %[1]s", dataset)
	old := d.snapshot("old")
	d.write("new")
	undo := storage.Snapshot{Volume: d.name, Name: d.swap(d.plan("r", "old")).Undo}
	if got, want := d.shell("zfs get -Hp -o value compression,refreservation %s", dataset), "gzip\n4194304"; got != want {
		t.Errorf("the restored volume has compression and reservation %q, want %q", got, want)
	}

	must(t, errorOf(d.Delete(d.ctx, old)))
	d.wantSnapshots(undo.Name)
	must(t, errorOf(d.Delete(d.ctx, undo)))
	if got, want := d.shell("zfs list -H -r -t all -o name %s", d.config.Pool), d.config.Pool+"\n"+dataset; got != want {
		t.Errorf("left:\n%s\nwant:\n%s", got, want)
	}
	d.wantContents("old")

	d.shell("zfs snapshot %s@__replicate_10000-0_1767323045__", dataset)
	wantError(t, errorOf(d.Create(d.ctx, storage.Request{Volume: d.name, Name: "a"})), storage.ErrUnsupported)
}

// move sends the volume to another pool and back out, as Proxmox does to move
// or replicate it.
func (d disk) move() error {
	return errorOf(d.runner.Run(d.ctx, fmt.Sprintf(`zfs snapshot %s/%s@__migration__ || exit
		zfs send -R %[1]s/%[2]s@__migration__ | zfs receive -F elsewhere/%[2]s && zfs destroy -r elsewhere/%[2]s
		status=$?; zfs destroy %[1]s/%[2]s@__migration__; exit $status`, d.config.Pool, d.name)))
}

func TestARestoredDatasetCanBeMovedAndDeleted(t *testing.T) {
	t.Parallel()
	r := zfsRig(t)
	d := r.newDisk(t, "monday")
	monday := d.snapshot("monday")
	d.write("tuesday")
	d.snapshot("tuesday")
	d.write("wednesday")

	d.swap(d.plan("restore", "monday"))
	must(t, d.move())
	undo := d.plan("undo", "undo-restore")
	d.swap(undo)
	must(t, d.move())
	d.wantContents("wednesday")
	must(t, d.Abort(d.ctx, undo))
	must(t, d.move())
	d.wantContents("monday")

	must(t, d.Free(d.ctx, d.name))
	d.wantSnapshots("monday", "tuesday", "undo-restore", "undo-undo", "undo-undo-abort")
	beside := r.disk(t, r.newName())
	must(t, errorOf(d.Clone(d.ctx, monday, beside.name, 0)))
	must(t, beside.move())
	beside.wantContents("monday")
}

// The first release restored by renaming a clone into place.
func TestWhatARestoreByCloningLeftStillWorks(t *testing.T) {
	t.Parallel()
	r := zfsRig(t)
	const (
		prepared = `zfs clone -o refquota=4194304 $volume@kubepve.old $staged; state=prepared`
		midSwap  = prepared + `; zfs rename $volume $retired; state=swapping`
		renamed  = midSwap + `; zfs rename $staged $volume`
	)
	leave := func(commands string) (disk, storage.Restore) {
		d := r.newDisk(t, "old")
		d.snapshot("old")
		d.write("new")
		plan := d.plan("r", "old")
		d.shell(`volume=%s/%s staged=%[1]s/kubepve-new:%[2]s:r retired=%[1]s/kubepve-old:%[2]s:r
			%s
			echo "1 r 1 $state %s 4194304 4194304" >/var/lib/kubepve/zfs/$volume/ledger`, d.config.Pool, d.name, commands, plan.Identity)
		return d, plan
	}
	for _, unfinished := range []string{prepared, midSwap} {
		d, plan := leave(unfinished)
		d.swap(plan)
		d.wantContents("old")
		must(t, d.move())
	}

	d, plan := leave(renamed)
	undo := storage.Snapshot{Volume: d.name, Name: d.swap(plan).Undo}
	if d.move() == nil {
		t.Error("a clone was moved, so this test cannot tell one")
	}
	// The volume rests on this snapshot, and the undo copy must outlive that.
	must(t, errorOf(d.Delete(d.ctx, storage.Snapshot{Volume: d.name, Name: "old"})))
	d.wantSnapshots(undo.Name)
	must(t, errorOf(d.Delete(d.ctx, undo)))
	must(t, d.move())
	d.wantContents("old")

	d, plan = leave(renamed)
	d.swap(plan)
	must(t, d.Abort(d.ctx, plan))
	must(t, d.move())
	d.wantContents("new")
}

func TestADatasetIsCopiedOnlyWithRoomAndItsEncryption(t *testing.T) {
	t.Parallel()
	d := zfsRig(t).newDisk(t, "old")
	d.snapshot("old")
	plan := d.plan("r", "old")
	for want, f := range map[error]string{
		storage.ErrNoSpace: `zfs() { case $* in *used,available*) printf '1\n4096\n' ;; *) command zfs "$@" ;; esac; }`,
		// This ZFS has no encryption.
		storage.ErrUnsupported: `zfs() { command zfs "$@" && case $* in *all*@*) printf 'encryptionroot\t%s\n' "$parent/$volume" ;; esac; }`,
	} {
		wantError(t, errorOf(d.open(t, prefixed{d.runner, f}).Prepare(d.ctx, plan)), want)
	}
	d.wantNothingStaged()
}

func TestDatasetsOfAGroupAreSnapshottedByOneCommand(t *testing.T) {
	t.Parallel()
	r := zfsRig(t)
	data, wal := r.newDisk(t, "data"), r.newDisk(t, "wal")
	must(t, wal.Resize(wal.ctx, wal.name, 8*mib))
	// This ZFS takes one snapshot a command, where OpenZFS takes several.
	several := prefixed{r.runner, `zfs() {
		[ "$1" = snapshot ] || { command zfs "$@"; return; }
		shift; echo $# >>/tmp/` + data.name + `
		for name; do command zfs snapshot "$name" || return; done
	}`}
	made, paused, err := storage.CreateGroup(data.ctx, several, storage.Group{Members: members(data.Storage, "s", data, wal)})
	must(t, err)
	if counts := data.shell("cat /tmp/%s", data.name); counts != "2" || paused != 0 {
		t.Errorf("the commands took %q snapshots, with a pause of %s", counts, paused)
	}
	for i, d := range []disk{data, wal} {
		if diff := cmp.Diff(made[i], d.wantSnapshots("s").Snapshots[0]); diff != "" {
			t.Errorf("(-made +listed):\n%s", diff)
		}
	}

	wal.snapshot("taken")
	_, _, err = storage.CreateGroup(data.ctx, several, storage.Group{Members: members(data.Storage, "taken", data, wal)})
	wantError(t, err, storage.ErrExists)
	data.wantSnapshots("s")
}
