package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/proxmox"
)

func TestBadInputGetsOneClearMessageAndChangesNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t, "ssh")
	stop := u.serve(t)
	good := u.read(t, "cluster.yaml")
	// at is how a message points at the first line of the file with that text.
	at := func(text string) string {
		before, _, _ := strings.Cut(good, text)
		return fmt.Sprintf("bad.yaml:%d", strings.Count(before, "\n")+1)
	}
	weak := weakToken(t, u)
	const plantedSecret = "0badc0de-0000-4000-8000-planted00000"

	for _, test := range []struct {
		name string
		// edits are pairs of a pattern and what replaces it.
		edits []string
		token string
		want  []string
	}{
		{
			name:  "an unknown field and a wrong type",
			edits: []string{"memory: 4Gi", "memroy: 4Gi", "cpu: 4", "cpu: four"},
			want:  []string{at("memory: 4Gi"), "memroy", "memory", at("cpu: 4"), "four"},
		},
		{
			name:  "a storage and a bridge that do not exist",
			edits: []string{"storage: local-lvm", "storage: nvme", "cpu: 4", "networks: [{bridge: vmbr7}]"},
			want:  []string{at("storage: local-lvm"), "nvme", at("cpu: 4"), "vmbr7"},
		},
		{
			name:  "an unreachable host",
			edits: []string{":8006", ":8007"}, // on the sandbox's own addresses, where nothing else listens
			want:  []string{":8007", "refused"},
		},
		{
			name:  "a certificate from an unknown authority",
			edits: []string{"caFile: .*", "insecure: false"},
			want:  []string{"certificate", "unknown authority", "pve-root-ca.pem"},
		},
		{
			name:  "no room",
			edits: []string{"memory: 16Gi", "memory: 200Gi"},
			want:  []string{at("name: worker"), "0 of 3", "200 GiB of memory"},
		},
		{
			name:  "missing privileges",
			token: weak,
			want:  []string{"weak@pve!token", "VM.Allocate", "Sys.AccessNetwork", "Datastore.AllocateSpace", "Permissions.Modify"},
		},
		{name: "a wrong token", token: "kubepve@pve!operator=" + plantedSecret, want: []string{"kubepve@pve!operator"}},
		{name: "a secret without its ID", token: plantedSecret, want: []string{"PROXMOX_VE_API_TOKEN"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			bad := good
			for i := 0; i < len(test.edits); i += 2 {
				bad = regexp.MustCompile(test.edits[i]).ReplaceAllString(bad, test.edits[i+1])
			}
			u.write(t, "bad.yaml", bad)
			command := "unset KUBEPVE_PROXMOX_CA; "
			if test.token != "" {
				command += "PROXMOX_VE_API_TOKEN='" + test.token + "' "
			}
			r := u.exits(t, 1, command+"kubectl pve apply -f bad.yaml --yes")
			t.Log(r.stderr)
			contains(t, r.stderr, test.want...)
			if r.stdout != "" {
				t.Errorf("standard output has:\n%s", r.stdout)
			}
		})
	}

	t.Run("the sandbox's own commands", func(t *testing.T) {
		for command, want := range map[string]string{
			"sandbox serve --dir .":                            "already runs",
			"sandbox serve --dir other --storage zfs":          "dir or lvmthin",
			"sandbox read --dir . default/notes":               "--bytes",
			"sandbox read --dir . --bytes 1 notes":             "NAMESPACE/PVC",
			"sandbox read --dir . --bytes 1 default/notes":     "no cluster",
			"sandbox read --dir other --bytes 1 default/notes": "no sandbox",
		} {
			contains(t, u.exits(t, 1, command).stderr, want)
		}
	})

	stop(t)
	for _, request := range u.requests(t) {
		if request.IsWrite() && !strings.Contains(request.Path+request.Params.Encode(), "weak") {
			t.Errorf("Proxmox was sent %v", request)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(u.dir, "*secrets*")); len(files) > 0 {
		t.Errorf("%s was written", files)
	}
	_, weakSecret, _ := strings.Cut(weak, "=")
	u.seen.lacks(t, map[string]string{"the wrong token": plantedSecret, "the weak token": weakSecret})
}

// weakToken can see everything and change nothing.
func weakToken(t *testing.T, u user) string {
	t.Helper()
	ctx, pve := t.Context(), u.proxmox(t)
	check(t, pve.CreateUser(ctx, proxmox.User{ID: "weak@pve"}))
	check(t, pve.Grant(ctx, proxmox.ACL{Path: "/", Role: "PVEAuditor", Subject: "weak@pve"}))
	token, err := pve.CreateToken(ctx, proxmox.TokenInfo{ID: "weak@pve!token"})
	check(t, err)
	return token.ID() + "=" + token.Secret()
}
