// Package zfs snapshots and restores ZFS volumes.
//
// A rollback would destroy every newer snapshot. So a restore renames a full
// copy of the snapshot into the volume's place, and the old dataset retires with
// its snapshots. A clone would be cheaper, but Proxmox cannot move or replicate
// one, and cannot delete a promoted one that the old dataset depends on.
package zfs

import (
	_ "embed" // for the shell functions
	"fmt"
	"regexp"
	"strings"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

//go:embed zfs.sh
var functions string

// WhyNotReplicated explains the refusal of a replicated volume.
const WhyNotReplicated = "the volume is replicated, and a restore on one host would break replication " +
	"or be overwritten by it; restore it from a backup, or use a StorageClass without replication"

var (
	datasetName = regexp.MustCompile(`^[A-Za-z][\w.:-]*(/\w[\w.:-]*)*$`)
	volumeName  = regexp.MustCompile(`^` + script.DiskName + `$`)
)

// New returns the type for the volumes under one dataset.
func New(parent string) (script.Type, error) {
	if !datasetName.MatchString(parent) {
		return script.Type{}, fmt.Errorf("pool %q does not name a ZFS dataset", parent)
	}
	return script.Type{
		Functions: functions,
		Settings: script.Vars{
			"parent": parent, "state_dir": "/var/lib/kubepve/zfs/" + parent, "why_not_replicated": WhyNotReplicated,
		},
		Volume: volumeName,
		Object: object,
		Atomic: true,
		Stream: script.ZFSSend,
	}, nil
}

// object returns VOLUME@SNAPSHOT, wherever the snapshot now is, or else the
// name of a staged dataset.
func object(volume, name string) string {
	if purpose, staged := strings.CutPrefix(name, script.StagedPrefix); staged {
		return "kubepve-new:" + volume + ":" + strings.ReplaceAll(purpose, "+", ":")
	}
	return volume + "@kubepve." + name
}
