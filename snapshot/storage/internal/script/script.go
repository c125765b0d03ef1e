// Package script builds the shell scripts that work on a storage, and reads
// their answers.
//
// The work is done in shell, on the host, because a swap has to be one command
// that holds a lock and outlives its client. The .sh files here hold what all
// storage types share; each type's package adds its own steps.
package script

import (
	_ "embed" // for the shell functions
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	//go:embed common.sh
	common string
	//go:embed ledger.sh
	ledger string
	//go:embed restore.sh
	restore string
	//go:embed bytes.sh
	bytes string
	//go:embed space.sh
	space string
	//go:embed group.sh
	group string
	//go:embed watchdog.sh
	watchdog string
)

// Type is one type of storage, set up for one storage.
type Type struct {
	// Functions defines survey, create, delete and clone, and the steps that
	// restore.sh, bytes.sh and space.sh list.
	Functions string
	// Settings are the variables that the functions read.
	Settings Vars
	// Volume matches the names that a volume can have.
	Volume *regexp.Regexp
	// Object names a copy of a volume in the way that the functions expect.
	Object func(volume, name string) string
	// Files says that volumes are files, in a directory for each VMID.
	Files bool
	// Atomic says that create_at_once takes all its snapshots at one instant.
	Atomic bool
	// TracksChanges says that list_extents can compare two snapshots.
	TracksChanges bool
	// Stream is the form in which bytes travel.
	Stream Stream
}

// Stream is a form in which a volume's bytes travel.
type Stream int

const (
	// Ranges are the bare bytes of the extents that list_extents named.
	Ranges Stream = iota
	// RBDDiff is what "rbd export-diff" prints.
	RBDDiff
	// ZFSSend is what "zfs send" prints.
	ZFSSend
)

// DiskName is the pattern for the disks that Proxmox allocates to a VM ID.
const DiskName = `vm-[0-9]{1,9}-\w[\w.+-]{0,150}`

// StagedPrefix starts the name of a copy that is not yet in place. No
// snapshot's name has a plus sign, so the two never meet.
const StagedPrefix = "new+"

// Vars are shell variables. Their values may hold anything but a NUL.
type Vars map[string]string

// String returns the assignments.
func (v Vars) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(v)) {
		b.WriteString(name + "='" + strings.ReplaceAll(v[name], "'", `'\''`) + "'\n")
	}
	return b.String()
}

// Call returns the script that calls one function with the given variables.
// The script succeeds whatever the function answers.
func (t Type) Call(function string, vars Vars) string {
	return common + ledger + restore + bytes + space + t.Functions + t.Settings.String() + vars.String() + "(setup; " + function + ")\nexit 0"
}

// Part returns what one storage adds to the variable "storages" of a [Group].
func (t Type) Part(vars Vars) string { return "(\n" + t.Call(`"$step"`, vars) + "\n)\n" }

// Group returns the script that takes snapshots of one instant; group.sh lists
// its variables.
func Group(vars Vars) string {
	return common + group + Vars{"watchdog": watchdog}.String() + vars.String() + "(setup; create_group)\nexit 0"
}
