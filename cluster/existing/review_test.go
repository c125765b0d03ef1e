package existing_test

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/existing"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func (h *homelab) plansWithAReadOnlyToken(t *testing.T) {
	h.with(t, func(s *spec.ProxmoxCSISpec) { s.DriverToken = spec.DriverToken{Create: true} })
	open := func(privileges ...string) *existing.Cluster {
		file := *h.file
		file.Spec.Proxmox.Token = spec.Literal(h.Sandbox.Proxmox.AddToken("ci@pve!plan", proxmoxtest.Grant{Path: "/", Privileges: privileges}))
		return must(existing.New(&file, h.Config, existing.Options{PlanOnly: true}))
	}
	_, err := open("VM.Audit", "Datastore.Audit").Plan(t.Context())
	contains(t, fmt.Sprint(err), "lacks Sys.Audit on /access")

	reader := open("VM.Audit", "Datastore.Audit", "Sys.Audit")
	plan, operators := must(reader.Plan(t.Context())), must(h.open().Plan(t.Context()))
	if plan.ID != operators.ID || !reflect.DeepEqual(plan.Steps, operators.Steps) {
		t.Errorf("got %+v, want %+v", plan, operators)
	}
	contains(t, fmt.Sprint(plan.Rights), "{/ [Permissions.Modify] make the add-ons' tokens [Permissions.Modify]}")
	if _, err := reader.Apply(t.Context(), plan); !errors.Is(err, change.ErrPlanOnly) {
		t.Errorf("Apply returned %v", err)
	}
	h.file.Spec.Values = map[string]any{"replicaCount": 3}
	if other := must(h.open().Plan(t.Context())); other.ID == plan.ID {
		t.Error("a value that the plan of an install does not show left its ID as it was")
	}
}
