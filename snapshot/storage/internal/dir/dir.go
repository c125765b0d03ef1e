// Package dir snapshots and restores raw and qcow2 files.
//
// A snapshot is a copy of the file, sharing its blocks where the file system
// has reflinks. A restore renames a copy of the snapshot over the volume, which
// is atomic, after giving the old file a second name as the undo copy.
package dir

import (
	_ "embed" // for the shell functions
	"fmt"
	"regexp"
	"strings"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

//go:embed dir.sh
var functions string

var volumeName = regexp.MustCompile(`^[0-9]{1,9}/` + script.DiskName + `\.(raw|qcow2)$`)

// New returns the type for the storage at path.
func New(path string) (script.Type, error) {
	if !strings.HasPrefix(path, "/") || strings.ContainsAny(path, "\x00\n") {
		return script.Type{}, fmt.Errorf("path %q is not an absolute path", path)
	}
	return script.Type{
		Functions: functions,
		Settings:  script.Vars{"path": path},
		Volume:    volumeName,
		Files:     true,
		Object:    func(volume, name string) string { return volume + "/" + name },
	}, nil
}
