package backup_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/test/tools"
)

func TestEtcdBackupsComeBackWholeAndArePrunedByCluster(t *testing.T) {
	t.Parallel()
	ctx, opts := t.Context(), backup.Options{Location: filepath.Join(t.TempDir(), "repository"), Password: "for-the-test"}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	_, err := backup.Init(ctx, opts)
	check(err)
	r, err := backup.Open(ctx, opts)
	check(err)
	defer r.Close()
	store := func(cluster string, seed byte, failure error) (data []byte, _ backup.Etcd, _ error) {
		data = make([]byte, 2<<20+123)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
		stored, err := r.StoreEtcd(ctx, cluster, func(_ context.Context, w io.Writer) error {
			_, errHead := w.Write(data[:5])
			_, errRest := w.Write(data[5:])
			return errors.Join(errHead, errRest, failure)
		})
		return data, stored, err
	}
	packs := func() (paths []string, size int64) {
		check(filepath.WalkDir(filepath.Join(opts.Location, "p"), func(path string, entry fs.DirEntry, _ error) error {
			if info, err := entry.Info(); err == nil && !entry.IsDir() {
				paths, size = append(paths, path), size+info.Size()
			}
			return nil
		}))
		return paths, size
	}
	read := func(cluster, name string) ([]byte, error) {
		var got bytes.Buffer
		_, err := r.ReadEtcd(ctx, cluster, name, &got)
		return got.Bytes(), err
	}

	others, _, errOther := store("other", 1, nil)
	_, old, errOld := store("lab", 2, nil)
	want, newest, errNewest := store("lab", 3, nil)
	check(errors.Join(errOther, errOld, errNewest))
	if _, _, err := store("lab", 4, io.ErrUnexpectedEOF); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a snapshot that was cut short gave %v", err)
	}
	if volumes, err := r.Backups(ctx); err != nil || len(volumes) > 0 {
		t.Errorf("the volumes' list has %v, %v", volumes, err)
	}
	if _, err := r.PruneEtcd(ctx, "lab", retention.Policy{}); !errors.Is(err, retention.ErrNoRule) {
		t.Errorf("a prune without rules gave %v", err)
	}
	gone, err := r.PruneEtcd(ctx, "lab", retention.Policy{Within: 1})
	left, errList := r.ListEtcd(ctx, "lab")
	if check(errors.Join(err, errList)); !slices.Equal(gone, []backup.Etcd{old}) || !slices.Equal(left, []backup.Etcd{newest}) {
		t.Errorf("%v went, and %v is left", gone, left)
	}
	if _, size := packs(); size > 5<<20 {
		t.Errorf("two backups of 2 MiB take %d bytes", size)
	}
	if _, err := read("lab", old.Name); !errors.Is(err, snapshot.ErrNotFound) {
		t.Errorf("the pruned backup gave %v", err)
	}
	if got, err := read("other", snapshot.LatestBackup); err != nil || !bytes.Equal(got, others) {
		t.Errorf("the other cluster's backup has changed: %v", err)
	}

	for name, count := range map[string]int{"": 2, snapshot.LatestBackup: 2, newest.Name: 1} {
		if got, err := r.Verify(ctx, snapshot.Selection{AllNamespaces: true, All: true}, name); err != nil || len(got.Etcd) != count || got.Bytes != int64(count*len(want)) {
			t.Errorf("a check of %q gave %+v, %v", name, got, err)
		}
	}
	if _, err := r.Verify(ctx, snapshot.Selection{Namespaces: []string{"shop"}, All: true}, ""); !errors.Is(err, snapshot.ErrNotFound) {
		t.Errorf("a check of one namespace gave %v", err)
	}

	program, err := tools.Program("kopia")
	if err != nil && os.Getenv("KUBEPVE_REQUIRE_TOOLS") == "" {
		t.Skip(err)
	}
	check(err)
	home := t.TempDir()
	for _, line := range []string{"repository connect filesystem --readonly --path " + opts.Location, "restore --snapshot-time latest kubepve@lab:/etcd " + home + "/out"} {
		cmd := exec.CommandContext(ctx, program, strings.Fields(line)...)
		cmd.Env = []string{"HOME=" + home, "KOPIA_PASSWORD=" + opts.Password, "KOPIA_CHECK_FOR_UPDATES=false"}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("kopia %s: %v\n%s", line, err, out)
		}
	}
	if got, err := os.ReadFile(filepath.Join(home, "out", "etcd.snapshot")); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the kopia program restored other bytes: %v", err)
	}

	paths, _ := packs()
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(err)
		// The prune has packed both clusters' blocks together, in any order.
		for at := 1000; at < len(data); at += 1 << 19 {
			data[at] ^= 1
		}
		check(os.WriteFile(path, data, 0o600))
	}
	if _, err := read("lab", newest.Name); !errors.Is(err, backup.ErrDamaged) {
		t.Errorf("a flipped bit gave %v", err)
	}
	if got, err := r.Verify(ctx, snapshot.Selection{AllNamespaces: true, All: true}, ""); !errors.Is(err, backup.ErrDamaged) || slices.Contains(got.Etcd, newest) {
		t.Errorf("a check of flipped bits gave %+v, %v", got, err)
	}
	_, again, err := store("lab", 3, nil)
	check(err)
	if got, err := read("lab", again.Name); err != nil || !bytes.Equal(got, want) {
		t.Errorf("a new backup of the same bytes is damaged too: %v", err)
	}
}
