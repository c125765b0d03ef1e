// Package change describes the steps of a plan, and how far applying it came.
//
// The plans of cluster and cluster/existing are lists of [Step]; use this
// package to print, filter or approve them.
package change

// Action is what a step does to its object.
type Action string

// The actions.
const (
	Create  Action = "create"
	Update  Action = "update"
	Replace Action = "replace"
	Delete  Action = "delete"
)

// Kind is the sort of object that a step changes.
type Kind string

// The kinds of object.
const (
	Secrets    Kind = "secrets"
	Image      Kind = "image"
	Node       Kind = "node"
	Host       Kind = "host"
	DNS        Kind = "dns"
	Etcd       Kind = "etcd"
	Kubernetes Kind = "kubernetes"
	Token      Kind = "token"
	Addon      Kind = "addon"
	// Chart is a Helm chart of the file's own.
	Chart Kind = "chart"
	// Record is what a destroy leaves in Proxmox about the claims of the disks that it keeps.
	Record Kind = "record"
	// Volume is a PersistentVolume that a cluster inherits through a record.
	Volume Kind = "volume"
)

// Step is one change to one object. It never holds a secret.
type Step struct {
	Action Action `json:"action"`
	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	// Summary is for people; its wording may change.
	Summary string  `json:"summary,omitempty"`
	Fields  []Field `json:"fields,omitempty"`
	// Reboots is set when the step takes a running node down for a while.
	Reboots bool `json:"reboots,omitempty"`
}

// Field is one setting that differs. From is empty for a setting that is new,
// and To for one that goes.
type Field struct {
	Path string `json:"path"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Drift is set when the object, not the file, is known to have changed.
	Drift bool `json:"drift,omitempty"`
}

// Hidden stands in a Field for a secret value.
const Hidden = "(hidden)"

// String returns the step's headline, such as "create node lab-cp-1".
func (s Step) String() string {
	return string(s.Action) + " " + string(s.Kind) + " " + s.Name
}

// SameObject reports whether two steps are about one object.
func (s Step) SameObject(other Step) bool { return s.Kind == other.Kind && s.Name == other.Name }

// Right is Proxmox privileges that applying a plan takes, at an ACL path and below it.
type Right struct {
	Path       string   `json:"path"`
	Privileges []string `json:"privileges"`
	// Why completes "the token needs this to ...".
	Why string `json:"why"`
	// Missing are those of Privileges that the token which made the plan lacks.
	Missing []string `json:"missing,omitempty"`
}

// Result says how far an Apply came.
type Result struct {
	// Done also lists what no plan could foresee, such as a DNS record that followed a new lease.
	Done []Step `json:"done"`
	// Unfinished steps were begun. The next plan picks them up.
	Unfinished []Step `json:"unfinished,omitempty"`
	// Warnings are those of the run's events, such as a disk that Proxmox could not erase.
	Warnings []string `json:"warnings,omitempty"`
	// Backup is the etcd backup that was taken before a risky step, if any.
	Backup string `json:"backup,omitempty"`
}
