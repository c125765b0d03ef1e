package storagehost_test

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/sandbox/storagehost"
	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

func start(t *testing.T, o storagehost.Options) *storagehost.Hosts {
	t.Helper()
	hosts, err := storagehost.Start(t.Context(), o)
	if errors.Is(err, tools.ErrMissing) {
		testenv.Missing(t, err)
	}
	must(t, err)
	t.Cleanup(func() { must(t, hosts.Close()) })
	return hosts
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAVolumeKeepsItsBytesAndIsReallyHeldOpen(t *testing.T) {
	for volume, kind := range map[string]storagehost.Kind{
		"9999/vm-9999-a.raw":   storagehost.Dir,
		"9999/vm-9999-a.qcow2": storagehost.Dir,
		"vm-9999-a":            storagehost.LVMThin,
	} {
		t.Run(volume, func(t *testing.T) {
			t.Parallel()
			testenv.Tool(t, "qemu-img")
			ctx, dir := t.Context(), t.TempDir()
			hosts := start(t, storagehost.Options{Dir: dir, Kind: kind, Hosts: []string{"pve1"}})
			isOpen := func() bool {
				script := `find /proc/[0-9]*/fd -lname "$PWD/storage/*" 2>/dev/null || true`
				if kind == storagehost.LVMThin {
					script = "lvs --noheadings -o lv_device_open pve/" + volume
				}
				out, err := hosts.Run(ctx, "pve1", script, nil)
				must(t, err)
				return strings.TrimSpace(string(out)) != ""
			}

			must(t, hosts.Allocate(ctx, "pve1", volume, 4<<20))
			must(t, hosts.Hold(ctx, "pve1", volume))
			must(t, hosts.Write(ctx, "pve1", volume, strings.NewReader("hello")))
			must(t, hosts.Resize(ctx, "pve1", volume, 8<<20))
			if !isOpen() {
				t.Error("a held volume is closed")
			}
			must(t, hosts.Release(ctx, "pve1", volume))
			if isOpen() {
				t.Error("a released volume is open")
			}

			other, err := storagehost.Attach(dir)
			must(t, err)
			got, err := other.Read(ctx, "pve1", volume, 6)
			must(t, errors.Join(err, other.Close()))
			if string(got) != "hello\x00" {
				t.Errorf("read %q", got)
			}
			listed, err := hosts.List(ctx, "pve1")
			must(t, err)
			if want := []storagehost.Volume{{Name: volume, Size: 8 << 20}}; !slices.Equal(listed, want) {
				t.Errorf("listed %v, want %v", listed, want)
			}
			space, err := hosts.Space(ctx, "pve1")
			if err != nil || space.Total <= space.Used {
				t.Errorf("space %+v, error %v", space, err)
			}

			must(t, hosts.Free(ctx, "pve1", volume))
			if err := hosts.Hold(ctx, "pve1", volume); err == nil {
				t.Error("a freed volume was opened")
			}
		})
	}
}

func TestSSHReachesEachHostsOwnVolumes(t *testing.T) {
	t.Parallel()
	hosts := start(t, storagehost.Options{
		Dir: t.TempDir(), Hosts: []string{"pve1", "pve2"}, Addresses: map[string]string{"pve2": "127.0.0.12"},
	})
	must(t, hosts.Allocate(t.Context(), "pve2", "9999/vm-9999-a.raw", 1<<20))
	for name, want := range map[string]string{"pve1": "", "pve2": "9999\n", "127.0.0.12": "9999\n"} {
		ssh := exec.Command(testenv.Tool(t, "ssh"), "-F", hosts.SSHConfig(), name, "ls", hosts.Settings()["path"]+"/images")
		if got, err := ssh.CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("%s has %q (error %v), want %q", name, got, err, want)
		}
	}
}
