// Package pve makes the Proxmox client that a file describes.
package pve

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// Locate turns a message into a problem at a field of the file.
type Locate func(field, format string, args ...any) spec.Problem

// Connect returns a client for spec.proxmox, or all that is missing for one.
func Connect(conn spec.Connection, lookup spec.Lookup, at Locate, opts ...proxmox.Option) (*proxmox.Client, error) {
	var problems []spec.Problem
	if len(conn.Endpoints) == 0 {
		problems = append(problems, at("spec.proxmox.endpoints", "there is no Proxmox URL: set one here, or in PROXMOX_VE_ENDPOINT"))
	}
	token, err := readToken(conn.Token, lookup)
	if err != nil {
		problems = append(problems, at("spec.proxmox.token", "%v", err))
	}
	if conn.CAFile != "" {
		pem, err := lookup.Read(conn.CAFile)
		if err != nil {
			problems = append(problems, at("spec.proxmox.caFile", "%v", err))
		}
		opts = append([]proxmox.Option{proxmox.WithCA(pem)}, opts...)
	}
	if conn.Insecure {
		opts = append([]proxmox.Option{proxmox.WithInsecure()}, opts...)
	}
	if len(problems) > 0 {
		return nil, &spec.Error{Problems: problems}
	}
	return proxmox.New(conn.Endpoints, token, opts...)
}

func readToken(ref spec.SecretSource, lookup spec.Lookup) (proxmox.Token, error) {
	if ref.IsZero() {
		return proxmox.Token{}, errors.New("there is no API token: name one here, or set PROXMOX_VE_API_TOKEN to user@realm!name=secret")
	}
	text, err := ref.Resolve(lookup)
	if err != nil {
		return proxmox.Token{}, err
	}
	token, err := proxmox.ParseToken(text)
	if source := cmp.Or(ref.Env, ref.File); err != nil && source != "" {
		err = fmt.Errorf("in %s: %w", source, err)
	}
	return token, err
}
