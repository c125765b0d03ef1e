package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cluster/starter"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/testenv"
)

// patience is for what must happen: long enough for a machine under any load.
const patience = 3 * time.Minute

const operatorID = "operator@pve!test"

// rig is a sandbox and a cluster file for it. All that it does, it does with
// exactly the token that "kubectl pve init" tells people to make.
type rig struct {
	*sandbox.Sandbox
	file *spec.Cluster
	dir  string
	env  map[string]string
	// onEvent may be set before an apply.
	onEvent    progress.Func
	eraseDisks []string
}

func newRig(tb testing.TB, options sandbox.Options, shape sandbox.FileOptions) *rig {
	tb.Helper()
	sb := sandbox.New(tb, options)
	r := &rig{Sandbox: sb, env: map[string]string{}}
	r.env["TOKEN"] = sb.Proxmox.AddToken(operatorID, operatorGrants(tb, options.Version)...)
	return r.another(tb, shape)
}

// another returns a rig for a second cluster on the same Proxmox.
func (r *rig) another(tb testing.TB, shape sandbox.FileOptions) *rig {
	tb.Helper()
	other := &rig{Sandbox: r.Sandbox, dir: tb.TempDir(), env: r.env}
	other.parse(tb, string(r.ClusterFile(shape)))
	return other
}

func (r *rig) parse(tb testing.TB, text string) {
	tb.Helper()
	file, err := spec.ParseCluster("cluster.yaml", []byte(text))
	must(tb, err)
	file.Spec.Proxmox.Token = spec.SecretSource{Env: "TOKEN"}
	limit := spec.Duration(patience)
	file.Spec.Timeouts = spec.Timeouts{Task: limit, Image: limit, Boot: limit, Ready: limit, Drain: limit}
	r.file = file
}

func operatorGrants(tb testing.TB, version int) (grants []proxmoxtest.Grant) {
	if version == 0 {
		version = 9
	}
	least, err := starter.OperatorGrants(version)
	must(tb, err)
	for _, grant := range least {
		grants = append(grants, proxmoxtest.Grant{Path: grant.Path, Privileges: grant.Privileges})
	}
	return grants
}

var someSecrets = sync.OnceValues(func() (*talos.Secrets, error) { return talos.GenerateSecrets(sandbox.TalosVersion) })

// withSecrets gives the cluster a talosctl bundle, which saves making RSA keys.
func (r *rig) withSecrets(tb testing.TB) *rig {
	tb.Helper()
	secrets, err := someSecrets()
	must(tb, err)
	must(tb, secrets.Save(r.secretsPath()))
	return r
}

func (r *rig) secretsPath() string { return filepath.Join(r.dir, r.file.Metadata.Name+".secrets.yaml") }

func (r *rig) pool(name string) *spec.Pool {
	return &r.file.Spec.Pools[slices.IndexFunc(r.file.Spec.Pools, func(p spec.Pool) bool { return p.Name == name })]
}

func (r *rig) open(tb testing.TB) *cluster.Cluster {
	tb.Helper()
	c, err := r.openWith(r.onEvent)
	must(tb, err)
	return c
}

func (r *rig) openWith(onEvent progress.Func) (*cluster.Cluster, error) {
	c, err := cluster.New(r.file, cluster.Options{
		Lookup:  spec.Lookup{Dir: r.dir, Env: func(name string) (string, bool) { value, ok := r.env[name]; return value, ok }, SOPS: spec.SOPSProgram(context.Background())},
		Proxmox: []proxmox.Option{proxmox.WithRetry(3, time.Millisecond)},
		OnEvent: onEvent, EraseDisks: r.eraseDisks,
	})
	if err == nil {
		c.Hurry()
	}
	return c, err
}

func (r *rig) plan(tb testing.TB) *cluster.Plan {
	tb.Helper()
	plan, err := r.open(tb).Plan(tb.Context())
	must(tb, err)
	return plan
}

// refuses checks that planning fails with all the texts, and writes nothing.
func (r *rig) refuses(tb testing.TB, texts ...string) error {
	tb.Helper()
	before := len(r.writes())
	_, err := r.open(tb).Plan(tb.Context())
	wantError(tb, err, texts...)
	same(tb, "writes", nil, r.writes()[before:])
	return err
}

type planFunc func(*cluster.Cluster, context.Context) (*cluster.Plan, error)

// try plans and applies.
func (r *rig) try(ctx context.Context, makePlan planFunc, onEvent progress.Func) (*cluster.Plan, *change.Result, error) {
	c, err := r.openWith(onEvent)
	if err != nil {
		return nil, nil, err
	}
	plan, err := makePlan(c, ctx)
	if err != nil {
		return nil, nil, err
	}
	result, err := c.Apply(ctx, plan)
	return plan, result, err
}

// carryOut plans and applies. It checks that exactly the plan's steps are reported
// done, and that no VM or machine config was touched that the plan does not name.
func (r *rig) carryOut(tb testing.TB, makePlan planFunc) (*cluster.Plan, *change.Result) {
	tb.Helper()
	before, events := r.Proxmox.Guests(), len(r.Talos.History().Events)
	plan, result, err := r.try(tb.Context(), makePlan, r.onEvent)
	must(tb, err)
	named := func(node string) bool {
		return slices.ContainsFunc(plan.Steps, func(s change.Step) bool {
			return s.Kind == change.Kubernetes || strings.Contains(s.Name+" "+s.Summary, node)
		})
	}
	after := r.Proxmox.Guests()
	for _, was := range before {
		kept := slices.ContainsFunc(after, func(is proxmoxtest.Guest) bool {
			return is.VMID == was.VMID && is.Running == was.Running && is.Config["description"] == was.Config["description"] && is.Config["memory"] == was.Config["memory"]
		})
		if !kept && !named(was.Config["name"]) {
			tb.Errorf("VM %d (%s) was changed, and has no step", was.VMID, was.Config["name"])
		}
	}
	for _, event := range r.Talos.History().Events[events:] {
		if (event.Kind == talostest.Applied || event.Kind == talostest.Rebooted) && !named(event.Machine) {
			tb.Errorf("%s was %s, and has no step", event.Machine, event.Kind)
		}
	}
	same(tb, "steps done", slices.Sorted(slices.Values(headlines(plan.Steps))), slices.Sorted(slices.Values(headlines(result.Done))))
	return plan, result
}

// apply also checks that a second plan finds nothing to do.
func (r *rig) apply(tb testing.TB) (*cluster.Plan, *change.Result) {
	tb.Helper()
	plan, result := r.carryOut(tb, (*cluster.Cluster).Plan)
	same(tb, "steps of a second plan", nil, r.plan(tb).Steps)
	return plan, result
}

func destroying(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) { //nolint:revive // a planFunc
	return c.PlanDestroy(ctx, cluster.DestroyOptions{})
}

func replacing(name string) planFunc {
	return func(c *cluster.Cluster, ctx context.Context) (*cluster.Plan, error) { return c.PlanReplace(ctx, name) }
}

// applyUntil ends an apply at the first event of a step, about a subject unless that is "".
func (r *rig) applyUntil(ctx context.Context, step progress.Step, subject string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reached := false
	_, _, err := r.try(ctx, (*cluster.Cluster).Plan, func(e progress.Event) {
		if e.Step == step && (subject == "" || e.Subject == subject) {
			reached = true
			cancel()
		}
	})
	if reached {
		return nil
	}
	return errors.Join(fmt.Errorf("the apply never came to the step %s", step), err)
}

// bootstrap goes as far as an apply can in a sandbox without Kubernetes.
func (r *rig) bootstrap(ctx context.Context) error {
	return r.applyUntil(ctx, cluster.StepAPI, "")
}

func (r *rig) status(tb testing.TB) *cluster.Status {
	tb.Helper()
	status, err := r.open(tb).Status(tb.Context())
	must(tb, err)
	return status
}

func (r *rig) awaitHealthy(tb testing.TB) {
	tb.Helper()
	eventually(tb, "the cluster to be healthy", func(ctx context.Context) error {
		status, err := r.open(tb).Status(ctx)
		if err == nil && !status.Healthy {
			err = fmt.Errorf("%+v", *status)
		}
		return err
	})
}

// vm returns the one VM with a name.
func (r *rig) vm(tb testing.TB, name string) proxmoxtest.Guest {
	tb.Helper()
	guests := slices.DeleteFunc(r.Proxmox.Guests(), func(g proxmoxtest.Guest) bool { return g.Config["name"] != name })
	if len(guests) != 1 {
		tb.Fatalf("%d VMs are named %s", len(guests), name)
	}
	return guests[0]
}

func (r *rig) vmNames() (names []string) {
	for _, guest := range r.Proxmox.Guests() {
		names = append(names, guest.Config["name"])
	}
	slices.Sort(names)
	return names
}

// cidata lists the nocloud ISOs on all hosts.
func (r *rig) cidata() (isos []string) {
	for i := range r.Endpoints {
		for _, volume := range r.Proxmox.Volumes(fmt.Sprint("pve", i+1), "local") {
			if strings.Contains(volume, "kubepve-") {
				isos = append(isos, volume)
			}
		}
	}
	return isos
}

// writes lists the changes that the operator's token has asked Proxmox for.
func (r *rig) writes() (writes []string) {
	for _, request := range r.Proxmox.Requests() {
		if request.IsWrite() && request.Token == operatorID {
			writes = append(writes, request.Method+" "+request.Path)
		}
	}
	return writes
}

func (r *rig) kube() *sandbox.Cluster { return r.Cluster(r.file.Metadata.Name) }

func (r *rig) node(tb testing.TB, name string) *corev1.Node {
	tb.Helper()
	node, err := r.kube().Client.CoreV1().Nodes().Get(tb.Context(), name, metav1.GetOptions{})
	must(tb, err)
	return node
}

func (r *rig) nodeNames(tb testing.TB) (names []string) {
	tb.Helper()
	nodes, err := r.kube().Client.CoreV1().Nodes().List(tb.Context(), metav1.ListOptions{})
	must(tb, err)
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	return names
}

// checkRequests holds all that the product has sent against Proxmox's own schema, where that is at hand.
func (r *rig) checkRequests(t *testing.T, version int) {
	t.Run("every request is in the API's schema", func(t *testing.T) {
		// The schema at hand leaves out these parts of a VM's firewall, which the contract suite covers.
		requests := slices.DeleteFunc(r.Proxmox.Requests(), func(request proxmoxtest.Request) bool {
			return strings.Contains(request.Path, "/firewall/aliases") || strings.Contains(request.Path, "/firewall/ipset")
		})
		must(t, proxmoxtest.CheckRequests(testenv.Data(t, fmt.Sprintf("pve-api-%d.json", version)), requests))
	})
}

func headlines(steps []change.Step) (lines []string) {
	for _, step := range steps {
		line := step.String()
		if step.Reboots {
			line += " (reboots)"
		}
		lines = append(lines, line)
	}
	return lines
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func same[T any](tb testing.TB, what string, want, got T) {
	tb.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		tb.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(tb testing.TB, err error, texts ...string) {
	tb.Helper()
	if err == nil {
		tb.Fatalf("got no error, want one with %q", texts)
	}
	contains(tb, err.Error(), texts...)
}

func contains(tb testing.TB, got string, texts ...string) {
	tb.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			tb.Errorf("%q is missing from:\n%s", text, got)
		}
	}
}

func eventually(tb testing.TB, what string, check func(context.Context) error) {
	tb.Helper()
	must(tb, wait.For(tb.Context(), patience, what, check))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
