// Package pveurl completes the URL of a Proxmox API, for the client and for
// the file reader, which must not depend on the client.
package pveurl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// APIPath is the end of every URL that Normalize returns.
const APIPath = "/api2/json"

// Normalize returns https://host:port/api2/json for a host or a URL as people
// copy it, from a browser or from another tool. The port defaults to 8006.
func Normalize(text string) (string, error) {
	if text = strings.TrimSpace(text); strings.Contains(text, "@") {
		return "", errors.New("a Proxmox URL must not hold credentials; give an API token instead")
	}
	full := text
	if addr, err := netip.ParseAddr(text); err == nil && addr.Is6() {
		full = "[" + text + "]"
	}
	if !strings.Contains(full, "://") {
		full = "https://" + full
	}
	u, err := url.Parse(full)
	if err != nil || !isHost(u) {
		return "", fmt.Errorf("%q is not a Proxmox URL; write it like https://pve1.example.com:8006", text)
	}
	if u.Scheme != "https" {
		return "", fmt.Errorf("the Proxmox URL %q must start with https://, or the token would travel in the clear", text)
	}
	port := cmp.Or(u.Port(), "8006")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", fmt.Errorf("the port of the Proxmox URL %q must be from 1 to 65535", text)
	}
	prefix := strings.TrimSuffix(strings.TrimRight(u.Path, "/"), APIPath)
	api := url.URL{Scheme: "https", Host: net.JoinHostPort(strings.ToLower(u.Hostname()), port), Path: prefix + APIPath}
	return api.String(), nil
}

// isHost is false for an IPv6 address without brackets, whose last group would pass for a port.
func isHost(u *url.URL) bool {
	return u.Hostname() != "" && (strings.HasPrefix(u.Host, "[") == strings.Contains(u.Hostname(), ":"))
}
