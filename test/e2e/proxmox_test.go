package e2e

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

// variable returns one of those in the sandbox's env file.
func (u user) variable(t *testing.T, name string) string {
	t.Helper()
	return find(t, u.read(t, "env"), name+`='(.*)'`, 1)[0]
}

// proxmox returns a client, to see for ourselves what the commands did.
func (u user) proxmox(t *testing.T) *proxmox.Client {
	t.Helper()
	token, err := proxmox.ParseToken(u.variable(t, "PROXMOX_VE_API_TOKEN"))
	check(t, err)
	ca, err := os.ReadFile(u.variable(t, "KUBEPVE_PROXMOX_CA"))
	check(t, err)
	client, err := proxmox.New([]string{u.variable(t, "PROXMOX_VE_ENDPOINT")}, token, proxmox.WithCA(ca))
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// requests returns what a sandbox that has ended was sent.
func (u user) requests(t *testing.T) []proxmoxtest.Request {
	t.Helper()
	var requests []proxmoxtest.Request
	check(t, json.Unmarshal([]byte(u.read(t, "requests.json")), &requests))
	return requests
}
