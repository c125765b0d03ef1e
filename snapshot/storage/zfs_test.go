package storage_test

import (
	"testing"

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

	// The volume rests on the first, and the undo copy must outlive that.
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
