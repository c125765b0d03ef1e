package existing_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/kubepve/kubepve/cluster/existing"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// homelab is a cluster on one host, as examples/existing-cluster.yaml expects.
type homelab struct {
	*sandbox.Cluster
	driverToken string
	// file starts as the example, pointed at the sandbox, and tests edit it.
	file   *spec.ProxmoxCSI
	events []progress.Event
}

func newHomelab(t *testing.T, opts sandbox.ExistingOptions) *homelab {
	sb := sandbox.New(t, sandbox.Options{Hosts: 1})
	h := &homelab{
		Cluster:     must(sb.StartExisting(t.Context(), opts)),
		driverToken: sb.Proxmox.AddToken("csi@pve!mine", proxmoxtest.Grant{Path: "/", Privileges: csi.Privileges(9, false)}),
		file:        must(spec.ParseProxmoxCSI("existing-cluster.yaml", must(os.ReadFile("../../examples/existing-cluster.yaml")))),
	}
	s := &h.file.Spec
	s.Proxmox.Endpoints, s.Proxmox.CAFile, s.Proxmox.Token, s.Chart.Repository = sb.Endpoints, sb.CAFile, spec.Literal(sb.Token), sb.ChartsURL
	return h
}

// with edits the file until the test ends. It must replace lists, not alter them.
func (h *homelab) with(t *testing.T, edit func(*spec.ProxmoxCSISpec)) {
	before := h.file.Spec
	edit(&h.file.Spec)
	t.Cleanup(func() { h.file.Spec = before })
}

func (h *homelab) open() *existing.Cluster {
	return must(existing.New(h.file, h.Config, existing.Options{
		Lookup:  spec.Lookup{Env: func(name string) (string, bool) { return h.driverToken, name == "PROXMOX_CSI_TOKEN" }},
		OnEvent: func(e progress.Event) { h.events = append(h.events, e) },
	}))
}

// plan returns the plan as JSON after its steps' headlines, or the error.
func (h *homelab) plan(t *testing.T) string {
	plan, err := h.open().Plan(t.Context())
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprintf("%v %s", plan.Steps, must(json.Marshal(plan)))
}

func (h *homelab) tryApply(t *testing.T) error {
	cluster := h.open()
	plan, err := cluster.Plan(t.Context())
	if err == nil {
		_, err = cluster.Apply(t.Context(), plan)
	}
	return err
}

// apply also checks that nothing is then left to do.
func (h *homelab) apply(t *testing.T) {
	t.Helper()
	if err := h.tryApply(t); err != nil {
		t.Fatal(err)
	}
	if plan := h.plan(t); !strings.HasPrefix(plan, "[] ") {
		t.Fatalf("after apply the plan is %s", plan)
	}
}

// read returns what a kubectl-style JSONPath template makes of an API path.
func (h *homelab) read(t *testing.T, path, template string) string {
	t.Helper()
	data, err := h.Client.Discovery().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
	if err != nil {
		return err.Error()
	}
	var (
		object unstructured.Unstructured
		out    strings.Builder
		query  = jsonpath.New("").AllowMissingKeys(true)
	)
	if err := json.Unmarshal(data, &object.Object); err != nil {
		t.Fatal(err)
	}
	if err := query.Parse(template); err != nil {
		t.Fatal(err)
	}
	if err := query.Execute(&out, object.Object); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// holds waits for an object to read as wanted.
func (h *homelab) holds(t *testing.T, path, template, want string) {
	t.Helper()
	if err := wait.For(t.Context(), time.Minute, path, func(context.Context) error {
		if got := h.read(t, path, template); got != want {
			return fmt.Errorf("\n got %s\nwant %s", got, want)
		}
		return nil
	}); err != nil {
		t.Error(err)
	}
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}
