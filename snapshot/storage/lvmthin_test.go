package storage_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage"
)

func TestLUKSAndLVMsOwnSettingsSurviveARestore(t *testing.T) {
	t.Parallel()
	r := lvmRig(t)
	d := r.disk(t, r.newName())
	must(t, d.Allocate(d.ctx, d.name, 8*mib))
	unlocked := func(script string) string {
		return d.shell(`export DM_DISABLE_UDEV=1
			echo secret | cryptsetup open /dev/pve/%s %[1]s; clear=/dev/mapper/%[1]s
			%s
			cryptsetup close %[1]s`, d.name, script)
	}
	d.shell(`lvchange --addtag backup=no pve/%s
		echo secret | cryptsetup luksFormat --type luks2 --luks2-keyslots-size 512k --offset 2048 \
			--pbkdf pbkdf2 --pbkdf-force-iterations 1000 /dev/pve/%[1]s`, d.name)
	unlocked(`echo plain text | dd of=$clear conv=fsync status=none`)
	d.snapshot("locked")
	d.write("ransomware")
	must(t, d.Resize(d.ctx, d.name, 16*mib))

	d.swap(d.plan("r", "locked"))
	// Without -K, as at boot.
	settings := d.shell(`lvchange -an pve/%s; lvchange -ay pve/%[1]s
		lvs --noheadings --binary --separator , -o lv_attr,lv_autoactivation,lv_tags pve/%[1]s`, d.name)
	if want := "Vwi-a-tz--,0,backup=no"; settings != want {
		t.Errorf("attributes, autoactivation and tags are %s, want %s", settings, want)
	}
	if got, want := unlocked(`head -n 1 $clear; blockdev --getsize64 $clear`), fmt.Sprint("plain text\n", 15*mib); got != want {
		t.Errorf("unlocked, the volume has %q, want %q", got, want)
	}
}

func TestTheCommonScriptsSnapshotsAreListedAndRestored(t *testing.T) {
	t.Parallel()
	d := lvmRig(t).newDisk(t, "january")
	d.shell(`lvcreate -s -n %s_snap_20240105_0300 pve/%[1]s`, d.name)
	d.write("february")
	d.shell(`lvrename pve %s %[1]s_pre_restore_20240210_1415; lvcreate -s -kn -n %[1]s pve/%[1]s_snap_20240105_0300`, d.name)

	newest := d.wantSnapshots("snap_20240105_0300", "pre_restore_20240210_1415").Snapshots[1]
	if want := time.Date(2024, 2, 10, 14, 15, 0, 0, time.UTC); newest.Kind != storage.Legacy || !newest.Created.Equal(want) {
		t.Errorf("listed as %+v", newest)
	}
	d.swap(d.plan("r", newest.Name))
	d.wantContents("february")
}

func TestAFullPoolIsFoundBeforeTheSwap(t *testing.T) {
	t.Parallel()
	r := lvmRig(t)
	r.config.ThinPool = fmt.Sprint("small", volumeCount.Add(1))
	d := r.disk(t, r.newName())
	d.shell(`lvcreate --type thin-pool -L 4m --poolmetadataspare n -n %s pve
		lvcreate -V 8m -n %s --thinpool pve/%[1]s`, r.config.ThinPool, d.name)
	d.snapshot("empty")
	must(t, d.inspect().Space.Check(0.5))
	d.shell(`dd if=/dev/zero of=/dev/pve/%s bs=1M count=4 oflag=direct`, d.name)

	wantError(t, d.inspect().Space.Check(0), storage.ErrNoSpace)
	wantError(t, errorOf(d.Prepare(d.ctx, d.plan("r", "empty"))), storage.ErrNoSpace)
}

func TestAnOpenLogicalVolumeNamesItsVM(t *testing.T) {
	t.Parallel()
	r := lvmRig(t)
	// A real name, and the longest snapshot name, together exceed LVM's limit.
	d := r.disk(t, r.newName()+"-7d0e-4c1b-9a55-0d2b8f3e9c41")
	must(t, d.Allocate(d.ctx, d.name, 4*mib))
	name := strings.Repeat("a-", 31) + "a"
	d.snapshot(name)
	pid := d.shell(`cp /bin/dash /tmp/kvm; exec 3</dev/pve/%s; /tmp/kvm -c 'sleep 600 3<&-; :' -id 104 >/dev/null 2>&1 &
		until grep -q kvm /proc/$!/comm; do sleep 0.05; done; echo $!`, d.name)
	defer d.shell("kill %s", pid)

	if got, want := d.wantSnapshots(name).Volumes[d.name].Holder, "VM 104, process "+pid+" (kvm)"; got != want {
		t.Errorf("the holder is %q, want %q", got, want)
	}
}
