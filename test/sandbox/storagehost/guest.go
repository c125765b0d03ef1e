package storagehost

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/kubepve/kubepve/test/tools"
)

// guestDiskSize leaves room beside the pool that guest-init.sh makes, for
// tests that need a pool of their own. The file is sparse.
const guestDiskSize = 204 << 30

// kernelOptions suit emulation. With norandmaps a program keeps its addresses
// from run to run, so QEMU translates it once, and LVM runs twice as fast.
const kernelOptions = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests norandmaps " +
	"init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=0 lsm= audit=0 psi=0 cgroup_disable=memory nowatchdog"

// startGuest boots Linux under software emulation, which needs no privileges.
// The guest's network reaches nothing; one loopback port leads to its SSH.
func startGuest(ctx context.Context, dir string, port int, client ssh.PublicKey) (*process, endpoint, error) {
	qemu, err := tools.File("bin/qemu-system-x86_64")
	if err != nil {
		return nil, endpoint{}, err
	}
	files, err := tools.File("storage")
	if err != nil {
		return nil, endpoint{}, err
	}
	disk := filepath.Join(dir, "disk.raw")
	if err := errors.Join(os.WriteFile(disk, nil, 0o600), os.Truncate(disk, guestDiskSize)); err != nil {
		return nil, endpoint{}, err
	}

	cmd := exec.Command(qemu,
		"-accel", "tcg", "-m", "512", "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-L", filepath.Join(files, "host/usr/share/seabios"), "-L", filepath.Join(files, "host/usr/share/qemu"),
		"-kernel", filepath.Join(files, "kernel"), "-initrd", filepath.Join(files, "initramfs"),
		"-append", kernelOptions+" client_key="+base64.StdEncoding.EncodeToString(client.Marshal()),
		"-drive", "file=disk.raw,format=raw,if=virtio,cache=unsafe,discard=unmap",
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,hostfwd=tcp:%s:%d-:22", loopback, port),
		"-device", "virtio-net-pci,netdev=net,romfile=",
	)
	cmd.Dir = dir
	guest, err := startProcess(cmd, filepath.Join(dir, "console.log"))
	if err != nil {
		return nil, endpoint{}, err
	}
	hostKey, err := guest.await(ctx, "ready: ")
	if err != nil {
		return nil, endpoint{}, err
	}
	return guest, endpoint{Port: port, User: "root", HostKey: hostKey}, nil
}
