package cluster_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

// reviewer plans as CI does: in a checkout of its own, with a token that has the role PVEAuditor.
type reviewer struct {
	*rig
	token string
}

func newReviewer(t *testing.T, r *rig) reviewer {
	ctx, root := t.Context(), r.Proxmox.Client(r.Proxmox.RootToken())
	must(t, root.CreateUser(ctx, proxmox.User{ID: "ci@pve"}))
	must(t, root.Grant(ctx, proxmox.ACL{Path: "/", Role: "PVEAuditor", Subject: "ci@pve"}))
	token, err := root.CreateToken(ctx, proxmox.TokenInfo{ID: "ci@pve!plan"})
	must(t, err)
	return reviewer{r, token.ID() + "=" + token.Secret()}
}

// review also checks that the operator comes to the same plan.
func (r reviewer) review(t *testing.T) *cluster.Plan {
	t.Helper()
	dir, env, file := t.TempDir(), maps.Clone(r.env), *r.file
	must(t, os.CopyFS(dir, os.DirFS(r.dir)))
	env["READER"], file.Spec.Proxmox.Token = r.token, spec.SecretSource{Env: "READER"}
	c, err := cluster.New(&file, cluster.Options{
		PlanOnly: true, Lookup: spec.Lookup{Dir: dir, Env: func(name string) (string, bool) { value, ok := env[name]; return value, ok }},
	})
	must(t, err)
	plan, err := c.Plan(t.Context())
	must(t, err)
	if _, err := c.Apply(t.Context(), plan); !errors.Is(err, change.ErrPlanOnly) {
		t.Errorf("Apply returned %v", err)
	}
	operators := r.plan(t)
	portable := func(p *cluster.Plan) []change.Step {
		return slices.DeleteFunc(slices.Clone(p.Steps), func(s change.Step) bool { return s.Kind == change.Secrets })
	}
	same(t, "steps", portable(operators), portable(plan))
	same(t, "ID", operators.ID, plan.ID)
	return plan
}

func TestThePlanIDFollowsWhatThePlanDoesNotShow(t *testing.T) {
	t.Parallel()
	r := newReviewer(t, newRig(t, bare, pair))
	patch := func(text string) { must(t, os.WriteFile(filepath.Join(r.dir, "patch.yaml"), []byte(text), 0o600)) }
	patch("machine: {env: {A: one}}\n")
	r.file.Spec.Defaults.Patches = []spec.Patch{{File: "patch.yaml"}}
	r.file.Spec.Talos.ExtensionServices = []spec.ExtensionService{{Name: "tailscale", SecretEnvironment: map[string]spec.SecretSource{"KEY": {Env: "KEY"}}}}
	r.env["KEY"] = "one"
	// Only the operator sees this disk in its storage, and it decides where the nodes go.
	must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 200, Config: map[string]string{"memory": "16", "scsi0": "local-lvm:700"}}))
	r.file.Spec.Placement.Strategy = "balance"

	first := r.review(t)
	contains(t, fmt.Sprint(first.Rights), "{/ [Permissions.Modify] make the add-ons' tokens [Permissions.Modify]}", "[SDN.Use]}", "[Sys.AccessNetwork]}")
	id := first.ID
	changes := func(what string, want bool) {
		t.Helper()
		before := id
		id = r.plan(t).ID
		same(t, what+" changes the ID", want, id != before)
	}
	patch("machine: {env: {A: two}}\n")
	changes("a patch", true)
	r.env["KEY"] = "two"
	changes("a secret, while there is no key to hide it with,", false)
	r.withSecrets(t)
	id = r.review(t).ID
	r.env["KEY"] = "three"
	changes("a secret", true)
	r.file.Spec.Addons.Cilium.Values = map[string]any{"debug": map[string]any{"enabled": true}}
	changes("an add-on's value", true)

	r.env["TOKEN"] = r.Proxmox.AddToken("blind@pve!plan", proxmoxtest.Grant{Path: "/", Privileges: []string{"Sys.Audit", "VM.Audit", "VM.GuestAgent.Audit"}})
	c, err := cluster.New(r.file, cluster.Options{PlanOnly: true, Lookup: spec.Lookup{Dir: r.dir, Env: func(name string) (string, bool) { return r.env[name], true }}})
	must(t, err)
	_, err = c.Plan(t.Context())
	wantError(t, err, "lacks Datastore.Audit", "lacks SDN.Audit")
}
