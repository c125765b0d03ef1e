// Package lvmthin snapshots and restores thin logical volumes.
//
// A snapshot is a thin snapshot with its record as a tag. A restore takes a
// snapshot of the snapshot and renames that into the volume's place, so it uses
// nothing up and takes the same time at any size.
package lvmthin

import (
	"crypto/sha256"
	_ "embed" // for the shell functions
	"fmt"
	"regexp"
	"strings"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

//go:embed lvmthin.sh
var functions string

var (
	lvmName    = regexp.MustCompile(`^\w[\w.+-]*$`)
	volumeName = regexp.MustCompile(`^` + script.DiskName + `$`)
)

// New returns the type for one thin pool.
func New(group, pool string) (script.Type, error) {
	if !lvmName.MatchString(group) || !lvmName.MatchString(pool) {
		return script.Type{}, fmt.Errorf("vgname %q and thinpool %q do not name a thin pool", group, pool)
	}
	return script.Type{
		Functions:     functions,
		Settings:      script.Vars{"group": group, "pool": pool, "state_dir": "/var/lib/kubepve/lvm/" + group},
		Volume:        volumeName,
		TracksChanges: true,
		Object:        func(volume, name string) string { return object(group, volume, name) },
	}, nil
}

// maxDeviceName is the device mapper's limit, less room for the suffixes that
// LVM adds. LVM lets longer names be created, and cannot activate them.
const maxDeviceName = 120

// object names a copy so that Proxmox neither lists it as a disk (vm-…) nor
// deletes it with its volume (snap_…).
func object(group, volume, name string) string {
	if strings.Contains(name, "_") {
		return volume + "_" + name // Only legacy names have an underscore.
	}
	lv := "kubepve." + volume + "." + name
	if deviceNameLength(group, lv) <= maxDeviceName {
		return lv
	}
	sum := sha256.Sum256([]byte(lv))
	suffix := fmt.Sprintf("+%x", sum[:8])
	for len(lv) > len("kubepve.") && deviceNameLength(group, lv+suffix) > maxDeviceName {
		lv = lv[:len(lv)-1]
	}
	return lv + suffix
}

// deviceNameLength counts hyphens twice, as the device mapper writes them.
func deviceNameLength(group, lv string) int {
	return len(group) + 1 + len(lv) + strings.Count(group+lv, "-")
}
