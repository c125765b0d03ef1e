package storage_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

const startZFS = `if [ ! -e /dev/pve/zfs ]; then
	lvcreate -L 1g -n zfs pve
	mkdir -p /etc/zfs /var/lock/zfs /var/run/zfs
	zfs-fuse --no-kstat-mount >/dev/null 2>&1
	until zpool list >/dev/null 2>&1; do sleep 0.1; done
	zpool create -m none tank /dev/pve/zfs
	lvcreate -L 128m -n elsewhere pve
	zpool create -m none elsewhere /dev/pve/elsewhere
fi
`

// fakeZvols has "zfs create -s -V SIZE NAME" make a file system with one file, and link
// that where udev would link the device. The next command unmounts it.
const fakeZvols = `zfs() {
	if [ "$1 ${3-}" = "create -V" ]; then
		command zfs create -o refquota=$4 -o mountpoint=/mnt/zvol $5 && truncate -s $4 /mnt/zvol/disk &&
			mkdir -p /dev/zvol/${5%/*} && ln -sf /mnt/zvol/disk /dev/zvol/$5 && echo $5 >/run/zvol
		return
	elif [ -e /run/zvol ]; then
		until command zfs inherit mountpoint $(cat /run/zvol); do sleep 0.1; done
		rm /run/zvol
	fi
	command zfs "$@"
}`

// zfsRig makes a parent dataset for each test, which keeps the listings short.
func zfsRig(tb testing.TB) rig {
	s := borrowGuest(tb)
	datasets := zfsDatasets{s.hosts, fmt.Sprint("tank/data", volumeCount.Add(1))}
	must(tb, errorOf(datasets.run(tb.Context(), "", startZFS+"zfs create $parent", nil)))
	return rig{datasets, storage.Config{Name: "local-zfs", Type: "zfspool", Pool: datasets.parent}, zvols{s.runner}, "vm-9999-pvc-%d", false}
}

// zvols is a host on which a script that takes bytes can make a zvol.
type zvols struct{ host.Runner }

func (z zvols) Stream(ctx context.Context, script string, in io.Reader, out io.Writer) ([]byte, error) {
	return prefixed{z.Runner, fakeZvols}.Stream(ctx, script, in, out)
}

// zfsDatasets stands in for zvols, which zfs-fuse lacks: a volume is a file
// system with a quota and one file. It is mounted only while it is used.
type zfsDatasets struct {
	hosts  *storagehost.Hosts
	parent string
}

// zfs-fuse keeps a dataset busy for a moment after its last use.
const (
	mountDataset   = "until zfs set mountpoint=/mnt/$volume $dataset; do sleep 0.1; zfs inherit mountpoint $dataset || :; done\n"
	unmountDataset = "\nuntil zfs inherit mountpoint $dataset; do sleep 0.1; done"
)

func (z zfsDatasets) run(ctx context.Context, volume, script string, stdin []byte) ([]byte, error) {
	return z.hosts.Run(ctx, "pve1", fmt.Sprintf("parent=%s volume=%s dataset=%[1]s/%[2]s file=/mnt/%[2]s/disk\n%s",
		z.parent, volume, script), bytes.NewReader(stdin))
}

func (z zfsDatasets) Allocate(ctx context.Context, volume string, size int64) error {
	return errorOf(z.run(ctx, volume, fmt.Sprintf("zfs create -o refquota=%d $dataset", size), nil))
}

func (z zfsDatasets) Resize(ctx context.Context, volume string, size int64) error {
	return errorOf(z.run(ctx, volume, fmt.Sprintf("zfs set refquota=%d $dataset", size), nil))
}

func (z zfsDatasets) Free(ctx context.Context, volume string) error {
	return errorOf(z.run(ctx, volume, "zfs destroy -r $dataset", nil))
}

func (z zfsDatasets) Disks(ctx context.Context) (map[string]int64, error) {
	out, err := z.run(ctx, "", "zfs get -Hp -d 1 -o name,value refquota $parent", nil)
	disks := map[string]int64{}
	for line := range strings.Lines(string(out)) {
		var name string
		var size int64
		if _, err := fmt.Sscanf(line, z.parent+"/vm-%s %d", &name, &size); err == nil {
			disks["vm-"+name] = size
		}
	}
	return disks, err
}

func (z zfsDatasets) Hold(ctx context.Context, volume string) error {
	return errorOf(z.run(ctx, volume, mountDataset+"exec 3<$file; sleep 3600 >/dev/null 2>&1 & echo $! >/run/$volume", nil))
}

func (z zfsDatasets) Release(ctx context.Context, volume string) error {
	return errorOf(z.run(ctx, volume, "read -r pid </run/$volume; kill $pid; while [ -e /proc/$pid/fd/3 ]; do sleep 0.1; done"+unmountDataset, nil))
}

func (z zfsDatasets) Write(ctx context.Context, volume string, data []byte) error {
	return errorOf(z.run(ctx, volume, mountDataset+"dd of=$file bs=1M iflag=fullblock conv=notrunc,fsync status=none"+unmountDataset, data))
}

func (z zfsDatasets) Read(ctx context.Context, volume string, n int64) ([]byte, error) {
	data, err := z.run(ctx, volume, fmt.Sprintf("%sdd if=$file bs=%d count=1 iflag=fullblock status=none%s", mountDataset, n, unmountDataset), nil)
	// The file does not grow with the quota, and a zvol that has grown ends in zeros.
	return append(data, make([]byte, int(n)-len(data))...), err
}
