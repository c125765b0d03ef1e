// Package marker reads and writes the line in a VM's description that says
// whose node the VM is. It takes the place of a state file.
package marker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Version is the newest format that this package knows. Only an adopted VM has it, so that
// a kubepve that would take the VM for one of its own making refuses it.
const Version = 2

// The line is an HTML comment, which Proxmox's Markdown view leaves out.
const (
	prefix = "<!-- kubepve "
	suffix = " -->"
	notice = "Managed by kubepve, which knows this VM by the hidden line below."
)

// ErrAbsent is the error for a description without a marker.
var ErrAbsent = errors.New("the description holds no kubepve marker")

// Stage is how far a node has come in its life.
type Stage string

// The stages.
const (
	// New nodes have not yet been seen to work, so apply goes on bringing them up.
	New Stage = "new"
	// Joined nodes were once part of the cluster, which must never be bootstrapped again.
	Joined Stage = "joined"
	// Leaving nodes may have left etcd. Apply finishes removing them, even if they are wanted again.
	Leaving Stage = "leaving"
	// Discarded VMs lost to a twin that another apply made at the same moment, and never started.
	Discarded Stage = "discarded"
)

// Marker is what a VM says about itself. It holds no secret.
type Marker struct {
	Version   int    `json:"version"`
	ClusterID string `json:"clusterID"`
	Cluster   string `json:"cluster"`
	Region    string `json:"region"`
	Pool      string `json:"pool"`
	Index     int    `json:"index"`
	// VMID and UUID tell the node from a clone, which copies the description.
	VMID  int    `json:"vmid"`
	UUID  string `json:"uuid"`
	Stage Stage  `json:"stage"`

	// Node, ControlPlane and BootStorage are fixed for the life of the VM.
	Node         string `json:"node"`
	ControlPlane bool   `json:"controlPlane,omitempty"`
	BootStorage  string `json:"bootStorage"`

	// Settings has the config keys that kubepve set, and so the only ones that it
	// may remove. Its values, and Config, are digests of what was last applied,
	// which tell drift from an edit of the file.
	Settings map[string]string `json:"settings"`
	Config   string            `json:"config,omitempty"`

	// Reinstall is set from when a config is sent that counts only after an install, until that install.
	Reinstall bool `json:"reinstall,omitempty"`
	// Endpoint is the URL of the cluster's API, and Addresses are the node's static
	// ones and, on a control plane, the VIP. They keep other clusters off both while
	// the VM is stopped. A marker without an Endpoint does not record either.
	Endpoint  string   `json:"endpoint,omitempty"`
	Addresses []string `json:"addresses,omitempty"`

	// Maintenance is the host for whose maintenance the VM is to stay off, and
	// Stopped is set while the whole cluster is to.
	Maintenance string `json:"maintenance,omitempty"`
	Stopped     bool   `json:"stopped,omitempty"`
	// Evacuated lists the hosts that get no new VM. Every node has the list, so that it outlasts any one.
	Evacuated []string `json:"evacuated,omitempty"`
	// StandsInFor is the node whose place this one takes while that moves to another host.
	StandsInFor string `json:"standsInFor,omitempty"`

	// Adopted is set if something else has made the VM.
	Adopted *Adopted `json:"adopted,omitempty"`
}

// Describe returns a VM description of the user's text followed by the marker.
func (m Marker) Describe(text string) string {
	if m.Version = 1; m.Adopted != nil {
		m.Version = Version
	}
	// Strings and numbers always marshal, and ">" is escaped, so the comment cannot end early.
	encoded, _ := json.Marshal(m)
	return strings.TrimSpace(text + "\n\n" + notice + "\n" + prefix + string(encoded) + suffix)
}

// Parse returns a description's marker and the rest of its text.
func Parse(description string) (m Marker, text string, err error) {
	start := strings.LastIndex(description, prefix)
	if start < 0 {
		return Marker{}, "", ErrAbsent
	}
	encoded, after, closed := strings.Cut(description[start+len(prefix):], suffix)
	var head struct{ Version int }
	if !closed || json.Unmarshal([]byte(encoded), &head) != nil {
		return Marker{}, "", errors.New("its kubepve marker is damaged")
	}
	if head.Version > Version {
		return Marker{}, "", fmt.Errorf("its kubepve marker has version %d, and this kubepve knows only up to %d: upgrade kubepve", head.Version, Version)
	}
	if err := json.Unmarshal([]byte(encoded), &m); err != nil || !m.complete() {
		return Marker{}, "", errors.New("its kubepve marker is damaged")
	}
	before := strings.TrimSuffix(strings.TrimSpace(description[:start]), notice)
	return m, strings.TrimSpace(before + strings.TrimSpace(after)), nil
}

func (m Marker) complete() bool {
	known := m.Stage == New || m.Stage == Joined || m.Stage == Leaving || m.Stage == Discarded
	return known && (m.Adopted == nil || len(m.Adopted.Disks) > 0) && m.Version > 0 && m.ClusterID != "" && m.Pool != "" && m.Node != "" && m.VMID > 0 && m.UUID != ""
}
