package storage_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// This snapshots and restores a volume on a directory storage of this machine.
func Example() {
	const volume = "9999/vm-9999-data.raw"
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	file := filepath.Join(dir, "images", volume)
	check(os.MkdirAll(filepath.Dir(file), 0o755))
	check(os.WriteFile(file, []byte("good"), 0o600))

	hosts, err := host.New(host.WithLocal("pve1"))
	check(err)
	defer hosts.Close()
	local, err := storage.Open(hosts.Host("pve1"), storage.Config{Name: "local", Type: "dir", Path: dir})
	check(err)

	_, err = local.Create(ctx, storage.Request{Volume: volume, Name: "before-upgrade"})
	check(err)
	check(os.WriteFile(file, []byte("oops"), 0o600))

	report, err := local.Inspect(ctx, volume)
	check(err)
	restore := storage.Restore{
		ID: "7c9e", Epoch: 1, Volume: volume, Identity: report.Volumes[volume].Identity, Snapshot: "before-upgrade",
	}
	_, err = local.Prepare(ctx, restore)
	check(err)
	// The volume's users stop here.
	swapped, err := local.Swap(ctx, restore)
	check(err)

	contents, err := os.ReadFile(file)
	check(err)
	fmt.Printf("the volume holds %q, and the rest is kept as %s\n", contents, swapped.Undo)
	// Output: the volume holds "good", and the rest is kept as undo-7c9e
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
