package storage_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

// cephPool is this process's own, because it is part of the locks' names.
var cephPool = fmt.Sprint("test", os.Getpid())

var ceph = sync.OnceValues(func() (*storagehost.Ceph, error) {
	dir, err := sharedTempDir()
	if err != nil {
		return nil, err
	}
	cluster, err := storagehost.StartCeph(context.Background(), dir, cephPool)
	if err != nil {
		return nil, err
	}
	atExit(func() error {
		locks, err := filepath.Glob("/run/lock/kubepve-rbd-" + cephPool + "-*")
		for _, lock := range locks {
			err = errors.Join(err, os.Remove(lock))
		}
		return errors.Join(err, cluster.Close())
	})
	return cluster, nil
})

func rbdRig(tb testing.TB) rig {
	s, cluster := need(tb, dirServer), need(tb, ceph)
	config := storage.Config{Name: "kubepve-test", Type: "rbd", Pool: cephPool, Monitors: cluster.Monitor, Shared: true}
	return rig{rbdImages{s.hosts, cluster.Monitor}, config, s.runner, "vm-9999-pvc-%d", false}
}

type rbdImages struct {
	hosts   *storagehost.Hosts
	monitor string
}

// run runs a script in which $image is the volume, and $rbd reaches the cluster.
func (r rbdImages) run(ctx context.Context, volume, script string, stdin []byte) ([]byte, error) {
	return r.hosts.Run(ctx, "pve1", fmt.Sprintf("rbd='rbd -c /dev/null -m %s --auth_client_required none' pool=%s volume=%s image=%[2]s/%[3]s\n%s",
		r.monitor, cephPool, volume, script), bytes.NewReader(stdin))
}

func (r rbdImages) Allocate(ctx context.Context, volume string, size int64) error {
	return errorOf(r.run(ctx, volume, fmt.Sprintf("$rbd create --size %dB $image", size), nil))
}

func (r rbdImages) Resize(ctx context.Context, volume string, size int64) error {
	return errorOf(r.run(ctx, volume, fmt.Sprintf("$rbd resize --size %dB $image", size), nil))
}

func (r rbdImages) Free(ctx context.Context, volume string) error {
	return errorOf(r.run(ctx, volume, "$rbd snap purge $image; $rbd rm $image", nil))
}

func (r rbdImages) Disks(ctx context.Context) (map[string]int64, error) {
	// The listing fails if another test removes an image meanwhile.
	out, err := r.run(ctx, "", `for _ in 1 2 3 4 5; do all=$($rbd ls -l --format json $pool) && break; done; echo "$all"`, nil)
	var entries []struct {
		Image, Snapshot string
		Size            int64
	}
	err = errors.Join(err, json.Unmarshal(out, &entries))
	disks := map[string]int64{}
	for _, e := range entries {
		if e.Snapshot == "" && strings.HasPrefix(e.Image, "vm-") {
			disks[e.Image] = e.Size
		}
	}
	return disks, err
}

// Hold watches the image, as QEMU does. The watcher ends when its input does.
func (r rbdImages) Hold(ctx context.Context, volume string) error {
	return errorOf(r.run(ctx, volume, `touch $volume.held
		{ while [ -e "$PWD/$volume.held" ]; do sleep 0.1; done | $rbd watch $image; } >/dev/null 2>&1 &
		until $rbd status $image | grep -q watcher=; do sleep 0.1; done`, nil))
}

func (r rbdImages) Release(ctx context.Context, volume string) error {
	return errorOf(r.run(ctx, volume, `rm $volume.held; while $rbd status $image | grep -q watcher=; do sleep 0.1; done`, nil))
}

// Write imports a diff, since an image cannot be mapped without the kernel.
func (r rbdImages) Write(ctx context.Context, volume string, data []byte) error {
	diff := binary.LittleEndian.AppendUint64([]byte("rbd diff v1\nw"), 0)
	diff = binary.LittleEndian.AppendUint64(diff, uint64(len(data)))
	return errorOf(r.run(ctx, volume, "$rbd import-diff - $image", append(append(diff, data...), 'e')))
}

func (r rbdImages) Read(ctx context.Context, volume string, n int64) ([]byte, error) {
	all, err := r.run(ctx, volume, "$rbd export $image -", nil)
	return all[:min(n, int64(len(all)))], err
}
