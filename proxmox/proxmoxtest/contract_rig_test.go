package proxmoxtest_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	pve "github.com/luthermonson/go-proxmox"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

// TestContract holds the simulator, and the Proxmox that KUBEPVE_CONTRACT_ENDPOINT
// names, to the same expectations. See docs/development.md.
func TestContract(t *testing.T) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("simulator of ", version), func(t *testing.T) {
			sim := start(t, proxmoxtest.Config{Version: version, Standalone: true})
			runContract(t, sim.URL(), sim.RootToken(), sim.CA(), "local")
		})
	}
	t.Run("real", func(t *testing.T) {
		endpoint := os.Getenv("KUBEPVE_CONTRACT_ENDPOINT")
		if endpoint == "" {
			t.Skip("KUBEPVE_CONTRACT_ENDPOINT names no Proxmox")
		}
		ca := must(os.ReadFile(os.Getenv("KUBEPVE_CONTRACT_CA")))
		runContract(t, endpoint, os.Getenv("KUBEPVE_CONTRACT_TOKEN"), ca, cmp.Or(os.Getenv("KUBEPVE_CONTRACT_STORAGE"), "local"))
	})
}

// site is an API under test. Each clause makes its own objects through it, and removes them.
type site struct {
	*testing.T
	*proxmox.Client
	ctx           context.Context
	http          *http.Client
	token         string
	host, storage string
	version       proxmox.Version
	// name is unique to the clause, and vm a VMID that is free, as is the next.
	name string
	vm   proxmox.VMRef
}

func runContract(t *testing.T, endpoint, token string, ca []byte, storage string) {
	client := must(proxmox.New([]string{endpoint}, must(proxmox.ParseToken(token)), proxmox.WithCA(ca)))
	defer client.Close()
	host, version := must(client.Hosts(t.Context()))[0].Name, must(client.Version(t.Context()))
	t.Log("Proxmox", version.Full)
	for _, name := range slices.Sorted(maps.Keys(contract)) {
		t.Run(name, func(t *testing.T) {
			// Cleaning up comes after the test's own context has ended.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
			t.Cleanup(cancel)
			s := &site{T: t, Client: client, ctx: ctx, http: httpClient(ca), token: token, host: host, storage: storage, version: version}
			s.name, s.vm = "contract"+strings.ToLower(rand.Text()[:8]), proxmox.VMRef{Host: host, VMID: 987650}
			for _, vmid := range []int{s.vm.VMID, s.vm.VMID + 1} {
				if !must(s.VMIDFree(ctx, vmid)) {
					t.Fatalf("VMID %d is in use", vmid)
				}
				t.Cleanup(func() { s.remove(proxmox.VMRef{Host: host, VMID: vmid}) })
			}
			contract[name](s)
		})
	}
}

func (s *site) remove(ref proxmox.VMRef) {
	if must(s.VMIDFree(s.ctx, ref.VMID)) {
		return
	}
	if must(s.VMState(s.ctx, ref)) == proxmox.Running {
		ok(s.T, s.StopVM(s.ctx, ref))
	}
	ok(s.T, s.DeleteVM(s.ctx, ref))
}

// fill puts the clause's own names in a text.
func (s *site) fill(text string) string {
	return strings.NewReplacer("VMPATH", "/nodes/"+s.host+"/qemu/"+strconv.Itoa(s.vm.VMID), "HOST", s.host, "STORAGE", s.storage,
		"VMID", strconv.Itoa(s.vm.VMID), "OTHER", strconv.Itoa(s.vm.VMID+1), "NAME", s.name).Replace(text)
}

var taskID = regexp.MustCompile(`"data":"(UPID:[^"]+)"`)

// as sends a request with a token, and returns the reply and how any task that it starts has ended.
func (s *site) as(token, line string) string {
	reply := sendTo(s.http, s.Endpoints()[0], token, s.fill(line))
	if task := taskID.FindStringSubmatch(reply); task != nil {
		reply += fmt.Sprint(" task: ", s.Wait(s.ctx, proxmox.TaskID(task[1])))
	}
	return reply
}

// expect takes pairs of a request and what its reply says.
func (s *site) expect(pairs ...string) {
	s.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		says(s.T, pair[0]+": "+s.as(s.token, pair[0]), s.fill(pair[1]))
	}
}

// do sends requests that must succeed.
func (s *site) do(lines ...string) {
	s.Helper()
	for _, line := range lines {
		if reply := s.as(s.token, line); !strings.HasPrefix(reply, "200 ") || strings.Contains(reply, "task: ") && !strings.HasSuffix(reply, "task: <nil>") {
			s.Fatalf("%s: %s", line, reply)
		}
	}
}

func (s *site) later(line string) { s.Cleanup(func() { s.as(s.token, line) }) }

// tokenWith returns a token of a new user, who has the privileges at each path.
func (s *site) tokenWith(grants map[string]string) string {
	user := s.name + strings.ToLower(rand.Text()[:6])
	ok(s.T, s.CreateUser(s.ctx, proxmox.User{ID: user + "@pve"}))
	s.later("DELETE /access/users/" + user + "@pve")
	for i, path := range slices.Sorted(maps.Keys(grants)) {
		role := fmt.Sprint(user, i)
		ok(s.T, s.PutRole(s.ctx, proxmox.Role{Name: role, Privileges: strings.Fields(grants[path])}))
		s.later("DELETE /access/roles/" + role)
		ok(s.T, s.Grant(s.ctx, proxmox.ACL{Path: s.fill(path), Role: role, Subject: user + "@pve"}))
	}
	token := must(s.CreateToken(s.ctx, proxmox.TokenInfo{ID: user + "@pve!test"}))
	return token.ID() + "=" + token.Secret()
}

func (s *site) clientWith(grants map[string]string) *proxmox.Client {
	return s.As(must(proxmox.ParseToken(s.tokenWith(grants))))
}

// typed returns a second client, whose types are go-proxmox's own.
func (s *site) typed(token string) *pve.Client {
	id, secret, _ := strings.Cut(token, "=")
	return pve.NewClient(s.Endpoints()[0], pve.WithHTTPClient(s.http), pve.WithAPIToken(id, secret))
}

func (s *site) disks() (names []string) {
	for _, volume := range must(s.Volumes(s.ctx, s.host, s.storage, proxmox.ContentImages)) {
		if volume.Owner == s.vm.VMID || volume.Owner == s.vm.VMID+1 {
			names = append(names, path.Base(volume.ID.Name()))
		}
	}
	return names
}
