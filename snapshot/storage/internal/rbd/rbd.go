// Package rbd snapshots and restores Ceph RBD images.
//
// A restore takes a snapshot as the undo copy and rolls the image back, which
// keeps newer snapshots. Records and the ledger are metadata of the image, which
// a rollback leaves alone and every host can read.
//
// A snapshot that was written from outside is an image of its own. To restore it, the
// volume is emptied and filled from that image, under the same undo copy and ledger.
package rbd

import (
	"cmp"
	_ "embed" // for the shell functions
	"fmt"
	"regexp"
	"strings"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

//go:embed rbd.sh
var functions string

// Settings is a storage's entry in the Proxmox configuration.
type Settings struct{ ID, Pool, Namespace, DataPool, Monitors, User string }

var (
	optionalName = regexp.MustCompile(`^(\w[\w.-]*)?$`)
	monitorList  = regexp.MustCompile(`^([\w\[][\w.:,/\[\]-]*)?$`)
	volumeName   = regexp.MustCompile(`^` + script.DiskName + `$`)
)

// New returns the type for one pool, or one namespace in it.
func New(s Settings) (script.Type, error) {
	for _, name := range []string{s.ID, s.Pool, s.Namespace, s.DataPool, s.User} {
		if !optionalName.MatchString(name) {
			return script.Type{}, fmt.Errorf("%q is not a name that Proxmox allows for Ceph", name)
		}
	}
	monitors := strings.Join(strings.FieldsFunc(s.Monitors, func(r rune) bool { return strings.ContainsRune(" ,;", r) }), ",")
	if !monitorList.MatchString(monitors) {
		return script.Type{}, fmt.Errorf("monhost %q is not a list of addresses", s.Monitors)
	}
	pool := cmp.Or(s.Pool, "rbd")
	return script.Type{
		Functions: functions,
		Settings: script.Vars{
			"storage": s.ID, "pool": pool, "data_pool": s.DataPool, "monitors": monitors, "user": cmp.Or(s.User, "admin"),
			"images": strings.TrimSuffix(pool+"/"+s.Namespace, "/"),
		},
		Volume:        volumeName,
		Object:        object,
		TracksChanges: true,
		Stream:        script.RBDDiff,
	}, nil
}

func object(volume, name string) string {
	if strings.HasPrefix(name, script.StagedPrefix) {
		return "kubepve-new." + volume // Only new images are staged.
	}
	return volume + "@kubepve." + name
}
