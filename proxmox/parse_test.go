package proxmox

import (
	"maps"
	"strings"
	"testing"
)

func TestSameOptionSeesThroughRewritingAndNothingElse(t *testing.T) {
	t.Parallel()
	const disk, nic = "local-lvm:vm-100-disk-0,discard=on,size=32G", "virtio=BC:24:11:0A:0B:0C,bridge=vmbr0"
	for _, c := range []struct {
		key, want, have string
		same            bool
	}{
		{"virtio0", "local-lvm:32,format=raw,discard=on,backup=1", disk, true},
		{"virtio0", "file=local-lvm:vm-100-disk-0,discard=on", disk, true},
		{"virtio0", "local-lvm:32", disk, false},
		{"virtio0", "local-lvm:vm-100-disk-1,discard=on", disk, false},
		{"virtio0", "local-lvm:32", "", false},
		{"efidisk0", "local-lvm:1,efitype=4m", "local-lvm:vm-100-disk-1,efitype=4m,size=4M", true},
		{"ide2", "local:iso/a.iso,media=cdrom", "local:iso/a.iso,media=cdrom,size=90M", true},
		{"ide2", "none,media=cdrom", "local:iso/a.iso,media=cdrom,size=90M", false},
		{"net0", "model=virtio,macaddr=bc:24:11:0a:0b:0c,bridge=vmbr0,firewall=0", nic, true},
		{"net0", "virtio=BC:24:11:00:00:00,bridge=vmbr0", nic, false},
		{"net0", "e1000,bridge=vmbr0", nic, false},
		{"tags", "B,a;b", "a;b", true},
		{"tags", "a", "a;b", false},
		{"description", "one\ntwo\n", "one\ntwo", true},
		{"description", "on", "yes", false},
		{"agent", "true", "enabled=1", true},
		{"cpu", "host,flags=+aes", "flags=+aes,cputype=host", true},
		{"memory", "4096", "current=4096", true},
		{"cpulimit", "1.50", "1.5", true},
		{"hotplug", "disk,network", "network,disk", true},
		{"boot", "order=ide2;virtio0", "order=virtio0;ide2", false},
		{"smbios1", "uuid=ABC", "uuid=abc", true},
		{"cipassword", "secret", "**********", true},
		{"balloon", "0", "", false},
		{"balloon", "", "0", false},
	} {
		if got := SameOption(c.key, c.want, c.have); got != c.same {
			t.Errorf("SameOption(%q, %q, %q) = %t", c.key, c.want, c.have, got)
		}
	}
}

func TestAVolumeKnowsItsStorageAndOwner(t *testing.T) {
	t.Parallel()
	for id, want := range map[VolumeID]struct {
		storage string
		owner   int
	}{
		"lvm:vm-9999-pvc-a":                           {"lvm", 9999},
		"local:100/custom.qcow2":                      {"local", 100},
		"ceph:base-900-disk-0/vm-101-disk-0":          {"ceph", 101},
		"nfs:900/base-900-disk-0.qcow2/101/a.qcow2":   {"nfs", 101},
		"local:iso/vm-100-cidata.iso":                 {"local", 0},
		"/dev/disk/by-path/pci-0000:00:17.0-vm-1-ata": {"", 0},
		"none": {"", 0},
	} {
		if id.Storage() != want.storage || id.Owner() != want.owner {
			t.Errorf("%s is on %q and owned by %d, want %v", id, id.Storage(), id.Owner(), want)
		}
	}
}

func TestAValueThatCannotBeReadDoesNotHideTheRest(t *testing.T) {
	t.Parallel()
	vm := newVM(VMRef{}, "", VMOptions{"scsi10": "a:vm-1-x", "scsi2": "a:vm-1-y", "scsi3": "size=,", "memory": "lots"}, nil)
	if len(vm.Disks) != 2 || vm.Disks[0].Slot != "scsi2" || vm.Memory != 512*mebibyte || vm.Options["scsi3"] == "" {
		t.Errorf("got %+v", vm)
	}
}

func FuzzPropertiesReadBackAsWritten(f *testing.F) {
	for _, seed := range []string{"a:b,size=1G", "serial=aGk=,base64=1", ",,", "=", "a=", "a,b", "a=1,a=2", " , x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		p, err := ParseProperties(s, "first")
		if err != nil {
			return
		}
		if again, err := ParseProperties(p.String(), "first"); err != nil || !maps.Equal(p, again) {
			t.Errorf("%q read as %v, and back as %v, %v", s, p, again, err)
		}
	})
}

func FuzzAskingForANewDiskNeverReplacesOne(f *testing.F) {
	for _, seed := range [][2]string{
		{"lvm:32,ssd=1", "lvm:vm-1-disk-0,size=32G"}, {"none,media=cdrom", "a:iso/b.iso,media=cdrom"},
		{"virtio,tag=3", "e1000=BC:24:11:00:00:01"}, {"serial=aGk=", "uuid=1"}, {"a:1", "a:b,size=99999999999999T"}, {"=", ","},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, want, have string) {
		had, errHave := parseDisk("scsi1", have)
		wanted, errWant := parseDisk("scsi1", want)
		if errHave == nil && errWant == nil && had.Volume != "" && !had.CDROM && wanted.Volume == "" && !wanted.CDROM {
			if kept, err := parseDisk("scsi1", keepChosen("scsi1", want, have)); err != nil || kept.Volume != had.Volume {
				t.Errorf("asking for %q replaces %q with %v, %v", want, have, kept, err)
			}
		}
		for _, key := range []string{"scsi1", "net0", "smbios1", "tags", "cpu"} {
			newVM(VMRef{}, "", VMOptions{key: have}, nil).Diff(VMOptions{key: want})
		}
	})
}

func FuzzSizesReadBackAsWritten(f *testing.F) {
	for _, seed := range []string{"32G", "1.5T", "4194304", "0", "1e3", "-1G", "9999999999999999T", "G"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		size, err := parseSize(s)
		if err != nil {
			return
		}
		if again, err := parseSize(formatSize(size)); err != nil || again != size || size < 0 {
			t.Errorf("%q read as %d, and back as %d, %v", s, size, again, err)
		}
	})
}

func FuzzATaskIDNamesAHostThatIsSafeInAPath(f *testing.F) {
	for _, seed := range []string{
		"UPID:pve1:0000C530:001C9BEC:677A2E4E:qmcreate:100:root@pam!t:", "UPID:pve1:0000C530:1001C9BEC:677A2E4E:imgcopy::root@pam:",
		"UPID:pve1:0000C530:001C9BEC:677A2E4E:qmcreate:100", "UPID:..:0000C530:001C9BEC:677A2E4E:a:b:c:", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		task, err := TaskID(s).parse()
		if err == nil && (task.Type == "" || strings.ContainsAny(task.Host, "./") || !strings.HasPrefix(s, "UPID:"+task.Host+":")) {
			t.Errorf("%q read as %+v", s, task)
		}
	})
}

func FuzzATokenIsOneWordAndReadsBack(f *testing.F) {
	for _, seed := range []string{
		"root@pam!ci=0f8a", " PVEAPIToken=a!b@pve!ci=x=y\n", "root@pam=x", "root@pam!ci=", "root@pam!ci=a\r\nHost: b", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		token, err := ParseToken(s)
		if err != nil {
			return
		}
		header := "PVEAPIToken=" + token.ID() + "=" + token.Secret()
		again, err := ParseToken(header)
		if err != nil || again.ID() != token.ID() || again.Secret() != token.Secret() ||
			strings.ContainsAny(header, " \r\n") || !strings.HasPrefix(token.ID(), token.User()+"!") {
			t.Errorf("%q read as %s of %s, and back as %s, %v", s, token, token.User(), again, err)
		}
	})
}
