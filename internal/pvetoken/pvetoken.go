// Package pvetoken reads a Proxmox API token, for the client and for the KRM
// function, which must not depend on the client.
package pvetoken

import (
	"errors"
	"regexp"
	"strings"
)

var pattern = regexp.MustCompile(`^([^\s:/=]+@[A-Za-z][\w.-]+![A-Za-z][\w.-]+)=([!-~]+)$`)

// Split reads a token written as user@realm!name=secret. Its error quotes none of it.
func Split(s string) (id, secret string, err error) {
	m := pattern.FindStringSubmatch(strings.TrimPrefix(strings.TrimSpace(s), "PVEAPIToken="))
	if m == nil {
		return "", "", errors.New("the Proxmox API token must look like user@realm!name=secret; in a shell, put it in single quotes")
	}
	return m[1], m[2], nil
}

// SplitID parts user@realm!name, and returns an empty name for a user's ID. A
// user's name may itself hold "!", but a realm may not.
func SplitID(id string) (user, name string) {
	if i := strings.LastIndex(id, "!"); i > strings.LastIndex(id, "@") {
		return id[:i], id[i+1:]
	}
	return id, ""
}
