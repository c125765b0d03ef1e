package audit_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox"
)

// The doctor looks at the whole cluster, so the tests on it run one at a time,
// and each leaves it as it was. Nodes 1 and 4 are on pve1.
var rig = sandbox.Shared{Existing: sandbox.ExistingOptions{Name: "n", Nodes: 4}}

const driverToken = "n-csi@pve!csi"

func TestMain(m *testing.M) {
	m.Run()
	rig.Close()
}

// lab has the claim shop/db, which a pod on n-2 uses, and shop/idle on pve1.
type lab struct {
	*testing.T
	*sandbox.Cluster
	sim    *proxmoxtest.Simulator
	client *audit.Client
}

func (l *lab) Name() string { return l.T.Name() }

var furnish sync.Once

func newLab(t *testing.T) *lab {
	c := rig.Get(t)
	l := &lab{T: t, Cluster: c, sim: c.Sandbox.Proxmox, client: must(audit.New(c.Config, c.Sandbox.Proxmox.Client("")))}
	furnish.Do(func() {
		// Left alone, the storage is as full as this machine's disk.
		for _, host := range []string{"pve1", "pve2", "pve3"} {
			l.sim.SetSpace(host, sandbox.DataStorage, proxmoxtest.Space{Total: 100 * gib})
		}
		l.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")
		l.eventually("the ServiceAccount", func() error {
			return second(c.Client.CoreV1().ServiceAccounts("shop").Get(t.Context(), "default", metav1.GetOptions{}))
		})
		l.run(sandbox.Workload{Name: "db", Kind: sandbox.Pod, Node: "n-2"})
		l.run(sandbox.Workload{Name: "idle", Kind: sandbox.Unused, Node: "n-1"})
	})
	t.Cleanup(func() { l.expect() })
	return l
}

// usual is what is found on the healthy cluster: no other node is on db's host.
const usual = "drain-lacks-node:n-2"

// ctx outlasts the test, for its cleanups.
func (l *lab) ctx() context.Context { return context.WithoutCancel(l.Context()) }

func (l *lab) run(w sandbox.Workload) {
	w.Namespace = "shop"
	ok(l, second(l.Cluster.Run(l.ctx(), w)))
}

func (l *lab) apply(format string, args ...any) {
	ok(l, l.Apply(l.ctx(), fmt.Sprintf(format, args...)))
}

func (l *lab) volume(claim string) sandbox.Volume { return must(l.Volume(l.ctx(), "shop", claim)) }

func (l *lab) disk(claim string) string { return sandbox.DataStorage + ":" + l.volume(claim).Name }

// configure sets a VM's option by hand until the test ends.
func (l *lab) configure(node, key, value string) {
	vmid := l.VMID(node)
	before, _ := l.sim.Guest(vmid)
	ok(l, l.sim.Configure(vmid, map[string]string{key: value}))
	l.Cleanup(func() { ok(l, l.sim.Configure(vmid, map[string]string{key: before.Config[key]})) })
}

func (l *lab) option(node, key string) string {
	guest, _ := l.sim.Guest(l.VMID(node))
	return guest.Config[key]
}

// label sets a Node's label until the test ends.
func (l *lab) label(node, key, value string) {
	patch := func(value string) {
		body := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %s}}}`, key, value)
		ok(l, second(l.Client.CoreV1().Nodes().Patch(l.ctx(), node, types.MergePatchType, body, metav1.PatchOptions{})))
	}
	before := "null"
	if old, has := must(l.Client.CoreV1().Nodes().Get(l.ctx(), node, metav1.GetOptions{})).Labels[key]; has {
		before = fmt.Sprintf("%q", old)
	}
	patch(fmt.Sprintf("%q", value))
	l.Cleanup(func() { patch(before) })
}

// remove deletes an object, by its path in the API, when the test ends.
func (l *lab) remove(path string) {
	l.Cleanup(func() { l.delete(path) })
}

func (l *lab) delete(path string) {
	_ = l.Client.CoreV1().RESTClient().Delete().AbsPath(path).Do(l.ctx()).Error() // It may have gone already.
}

// mount starts a pod on n-1 that uses the idle claim.
func (l *lab) mount() {
	l.apply(`{apiVersion: v1, kind: Pod, metadata: {name: user, namespace: shop}, spec: {nodeName: n-1,
  containers: [{name: app, image: "app:1", volumeMounts: [{name: data, mountPath: /data}]}],
  volumes: [{name: data, persistentVolumeClaim: {claimName: idle}}]}}`)
	l.Cleanup(l.unmount)
}

func (l *lab) unmount() {
	l.delete("/api/v1/namespaces/shop/pods/user")
	ok(l, l.WaitDetached(l.ctx(), "shop", "idle"))
}

func (l *lab) eventually(what string, holds func() error) {
	l.Helper()
	err := holds()
	for deadline := time.Now().Add(45 * time.Second); err != nil; err = holds() {
		if time.Now().After(deadline) {
			l.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (l *lab) doctor() *audit.Report { return must(l.client.Doctor(l.ctx(), audit.DoctorOptions{})) }

// expect waits until the doctor finds exactly these, besides the usual one, and
// returns the first.
func (l *lab) expect(want ...string) (first audit.Finding) {
	l.Helper()
	l.eventually(fmt.Sprint("the findings ", want), func() error {
		report := l.doctor()
		findings := slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { return f.ID == usual })
		if !slices.Equal(ids(findings), want) || len(report.NotChecked) > 0 {
			return fmt.Errorf("found %+v, and did not check %v", findings, report.NotChecked)
		}
		for _, f := range slices.Backward(findings) {
			if first = f; f.Summary == "" || len(f.Evidence) == 0 || f.Mend == "" {
				l.Fatalf("the finding %+v is incomplete", f)
			}
		}
		return nil
	})
	return first
}

func ids(findings []audit.Finding) []string {
	var out []string
	for _, f := range findings {
		out = append(out, f.ID)
	}
	return out
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

func ok(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func says(tb testing.TB, got any, words ...string) {
	tb.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(got), word) {
			tb.Fatalf("got %v, want it to say %q", got, word)
		}
	}
}

func equal[T any](tb testing.TB, got, want T) {
	tb.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		tb.Fatalf("(-want +got):\n%s", diff)
	}
}
