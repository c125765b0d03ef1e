// Package starter writes a first cluster file for a Proxmox installation, and
// the commands that create a token for it.
//
// Use it to get someone from a bare Proxmox to a file that plans: [Propose]
// reads the hosts, storages and bridges, and picks the largest of a few modest
// clusters that fits beside the guests already there. It changes nothing.
package starter

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// The versions that a proposal names.
const (
	talosVersion      = "v1.13.9"
	kubernetesVersion = "1.34.3"
)

const defaultName = "lab"

// Options holds the choices that the caller makes itself. The zero value works.
type Options struct {
	// Name is the cluster's name. It defaults to "lab", or to "lab2" and so on
	// if Proxmox has a cluster of that name.
	Name string
	// VIP is an unused address for the API. It defaults to a guess near the
	// end of the bridge's subnet that no VM is known to use, which Notes mentions.
	VIP netip.Addr
	// Storage holds the nodes' disks, and Bridge connects them.
	Storage, Bridge string

	// The rest is copied into the file.
	CAFile                      string
	Insecure                    bool
	FactoryURL, ChartRepository string
}

// Proposal is a cluster file, and what its reader should know.
type Proposal struct {
	// File is valid YAML of kind Cluster, with comments and no secret.
	File []byte
	// Summary says in a line what the file describes.
	Summary string
	// Notes lists what was guessed or given up, for a person to check.
	Notes []string
	// ProxmoxMajor is the major version of Proxmox, for [TokenCommands].
	ProxmoxMajor int
}

// Propose reads Proxmox and returns a cluster file whose nodes fit there. If
// not even one small node does, the error wraps a placement.Refusal.
func Propose(ctx context.Context, pve *proxmox.Client, opts Options) (*Proposal, error) {
	site, err := survey(ctx, pve)
	if err != nil {
		return nil, err
	}
	d := &draft{Options: opts, Endpoints: pve.Endpoints(), Talos: talosVersion, Kubernetes: kubernetesVersion}
	if err := d.choose(ctx, pve, site); err != nil {
		return nil, err
	}
	file, err := d.render()
	if err != nil {
		return nil, err
	}
	if _, err := spec.ParseCluster("", file); err != nil {
		return nil, fmt.Errorf("these settings give an invalid file: %w", withoutLines(err))
	}
	return &Proposal{File: file, Summary: d.summary(), Notes: d.notes, ProxmoxMajor: site.major}, nil
}
