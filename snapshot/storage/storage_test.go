package storage_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// canned is a host that gives every script the same reply.
type canned struct {
	output string
	err    error
	calls  int
}

func (c *canned) Run(context.Context, string) ([]byte, error) {
	c.calls++
	return []byte(c.output), c.err
}

var thin = rig{config: storage.Config{Name: "local-lvm", Type: "lvmthin", VolumeGroup: "pve", ThinPool: "data"}}

func TestAStorageThatCannotBeRestoredSaysWhy(t *testing.T) {
	for why, config := range map[string]storage.Config{
		"thick LVM":  {Type: "lvm", VolumeGroup: "pve"},
		"replicated": {Type: "zfspool", Pool: "tank", Shared: true},
		`"iscsi"`:    {Type: "iscsi"},
	} {
		if _, err := storage.Open(nil, config); !errors.Is(err, storage.ErrUnsupported) || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want a refusal that mentions %s", err, why)
		}
	}
}

func TestNoNameBecomesAnOptionOrShellSyntax(t *testing.T) {
	ctx, host := t.Context(), &canned{output: "ok -1\n"}
	s := thin.open(t, host)
	good := storage.Restore{ID: "r", Epoch: 1, Volume: "vm-9999-a", Identity: "x", Snapshot: "s"}
	for _, bad := range []string{"", "-f", "--help", "a b", "a;b", "$(a)", "a'b", "a\n", "a|b", "../a", "a/b", "*", "vm-1-a b", "vm-1-../a"} {
		errs := []error{
			errorOf(storage.Open(host, storage.Config{Type: "lvmthin", VolumeGroup: bad, ThinPool: "data"})),
			errorOf(storage.Open(host, storage.Config{Type: "zfspool", Pool: bad + "/"})),
			errorOf(storage.Open(host, storage.Config{Type: "rbd", Pool: bad + " "})),
			errorOf(storage.Open(host, storage.Config{Type: "dir", Path: bad})),
			errorOf(s.Create(ctx, storage.Request{Volume: bad, Name: "s"}, storage.Request{Volume: good.Volume, Name: bad})),
			errorOf(s.Delete(ctx, storage.Snapshot{Volume: bad, Name: "s"}, storage.Snapshot{Volume: good.Volume, Name: bad})),
			errorOf(s.Clone(ctx, storage.Snapshot{Volume: good.Volume, Name: "s"}, bad, 0)),
			errorOf(s.Clone(ctx, storage.Snapshot{Volume: bad, Name: "s"}, good.Volume, 0)),
		}
		for i := range 4 {
			r := good
			*[]*string{&r.ID, &r.Volume, &r.Identity, &r.Snapshot}[i] = bad
			errs = append(errs, errorOf(s.Swap(ctx, r)))
		}
		for i, err := range errs {
			if err == nil {
				t.Errorf("call %d accepted %q", i, bad)
			}
		}
		if host.calls != 0 {
			t.Fatalf("%q reached the host", bad)
		}
	}
	if storage.CheckName(storage.UndoName("r")) == nil {
		t.Error("a snapshot may pose as an undo copy")
	}
}

func TestSilenceIsNeverSuccess(t *testing.T) {
	lost := errors.New("connection lost")
	s := thin.open(t, &canned{output: "ok 0 4096 pve/a\nok 1 40", err: lost})
	made, err := s.Create(t.Context(), storage.Request{Volume: "vm-9999-a", Name: "s"}, storage.Request{Volume: "vm-9999-b", Name: "s"})
	var failure *storage.Error
	if len(made) != 1 || made[0].Volume != "vm-9999-a" || !errors.Is(err, lost) || !errors.As(err, &failure) || failure.Volume != "vm-9999-b" {
		t.Errorf("made %v, error %v", made, err)
	}

	s = thin.open(t, &canned{output: "space 1 1 0 true\n"})
	if _, err := s.Inspect(t.Context(), "vm-9999-a"); err == nil {
		t.Error("half a report was taken for a whole one")
	}
	if err := s.Abort(t.Context(), storage.Restore{ID: "r", Epoch: 1, Volume: "vm-9999-a"}); err == nil {
		t.Error("an abort without an answer succeeded")
	}
}

func TestASnapshotThatWasRenamedIsNoLongerOurs(t *testing.T) {
	const record = " 4096 kubepve.v1:name=s&time=2026-01-02T03:04:05Z&volume=vm-9999-a pve/x\n"
	s := thin.open(t, &canned{output: "copy kubepve.vm-9999-a.s" + record + "copy vm-100-disk-0" + record + "ok -1\n"})
	if report, err := s.Inspect(t.Context()); err != nil || len(report.Snapshots) != 1 {
		t.Errorf("listed %v, error %v", report.Snapshots, err)
	}
}

func TestTheFloorHoldsForDataAndMetadata(t *testing.T) {
	for space, want := range map[storage.Space]string{
		{Total: 100 << 30, Free: 10 << 30, MetadataFree: 0.1}:  "",
		{Total: 100 << 30, Free: 9 << 30, MetadataFree: 1}:     "9.0% of 100 GiB is free, and the floor is 10%",
		{Total: 100 << 30, Free: 90 << 30, MetadataFree: 0.05}: "5.0% of the pool's metadata is free",
	} {
		if err := space.Check(0.1); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", space, err, want)
		}
	}
}
