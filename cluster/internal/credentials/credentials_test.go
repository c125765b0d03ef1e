package credentials

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox"
)

var rig = sandbox.Shared{Options: sandbox.Options{Hosts: 1}, Existing: sandbox.ExistingOptions{Nodes: 1, NoDriver: true}}

func TestMain(m *testing.M) {
	m.Run()
	rig.Close()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fixture has a Proxmox of its own, and a namespace of the shared cluster.
type fixture struct {
	*testing.T
	*Manager
	cluster    *sandbox.Cluster
	pve        *proxmoxtest.Simulator
	root       *proxmox.Client
	credential addons.Credential
}

var namespaces atomic.Int32

func newFixture(t *testing.T, major int) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{T: t, cluster: rig.Get(t), pve: proxmoxtest.Start(t, proxmoxtest.Config{Version: major})}
	var grants []proxmoxtest.Grant
	for _, grant := range rights.Operator(major) {
		grants = append(grants, proxmoxtest.Grant{Path: grant.Path, Privileges: grant.Privileges})
	}
	f.root = f.pve.Client("")
	f.Manager = &Manager{
		Proxmox: f.pve.Client(f.pve.AddToken("operator@pve!cli", grants...)), ProxmoxMajor: major,
		Kube: f.cluster.Client, ClusterName: "lab", ClusterID: "0123456789abcdef",
	}
	f.credential = addons.Credential{
		Name: "ccm", Namespace: fmt.Sprint("tokens-", namespaces.Add(1)), Secret: "config", NamespaceLabels: map[string]string{"team": "a"},
		Config: csi.Config{Clusters: []csi.Connection{{URL: "https://pve.example.com:8006/api2/json", Region: "lab"}}},
	}
	return f
}

func (f *fixture) plan() string {
	steps, err := f.Plan(f.Context(), f.credential)
	if err != nil {
		return "error: " + err.Error()
	}
	if len(steps) == 0 {
		return ""
	}
	return fmt.Sprint(steps[0], ": ", steps[0].Summary, steps[0].Fields)
}

func (f *fixture) wantPlan(wants ...string) {
	f.Helper()
	plan := f.plan()
	for _, want := range wants {
		if !strings.Contains(plan, want) {
			f.Errorf("want %q in the plan %q", want, plan)
		}
	}
}

func (f *fixture) held() proxmox.Token {
	config := must(csi.ReadConfig(f.Context(), f.Kube, f.credential.Namespace, f.credential.Secret))
	return must(proxmox.ParseToken(config.Clusters[0].RevealToken()))
}

func (f *fixture) ours() []string {
	return slices.DeleteFunc(f.pve.Tokens(), func(id string) bool { return !strings.HasPrefix(id, "kubepve-") })
}

// settled checks that there is one token, that the Secret holds it, and that it
// has just its rights.
func (f *fixture) settled() proxmox.Token {
	f.Helper()
	token := f.held()
	if ours := f.ours(); !slices.Equal(ours, []string{token.ID()}) {
		f.Errorf("the Secret holds %s, and Proxmox has %q", token.ID(), ours)
	}
	if got, err := f.root.As(token).Privileges(f.Context(), "", "/vms/100"); err != nil || !slices.Equal(got, f.credential.Privileges(f.ProxmoxMajor)) {
		f.Errorf("the token has %q, %v", got, err)
	}
	if plan := f.plan(); plan != "" {
		f.Errorf("there is still a plan: %s", plan)
	}
	return token
}

func (f *fixture) ensure() proxmox.Token {
	f.Helper()
	if err := f.Ensure(f.Context(), f.credential); err != nil {
		f.Fatal(err)
	}
	return f.settled()
}

func (f *fixture) editSecret(edit func(*corev1.Secret)) {
	secrets := f.Kube.CoreV1().Secrets(f.credential.Namespace)
	secret := must(secrets.Get(f.Context(), f.credential.Secret, metav1.GetOptions{}))
	edit(secret)
	must(secrets.Update(f.Context(), secret, metav1.UpdateOptions{}))
}

func (f *fixture) loseSecret() {
	f.editSecret(func(s *corev1.Secret) { s.Data = nil })
}

// startReader runs a pod that mounts the Secret, and returns its name.
func (f *fixture) startReader(paused bool) string {
	labels := map[string]string{"app": "reader"}
	deployments := f.Kube.AppsV1().Deployments(f.credential.Namespace)
	must(deployments.Create(f.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "reader"},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{
				Containers: []corev1.Container{{Name: "reader", Image: "registry.example.com/reader:v1"}},
				Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
					Secret: &corev1.SecretVolumeSource{SecretName: f.credential.Secret},
				}}},
			},
		}},
	}, metav1.CreateOptions{}))
	if err := wait.For(f.Context(), 3*time.Minute, "the reader", func(context.Context) error {
		if len(f.readers()) == 0 {
			return errors.New("no pod runs")
		}
		return nil
	}); err != nil {
		f.Fatal(err)
	}
	f.pause(paused)
	return f.readers()[0]
}

func (f *fixture) pause(paused bool) {
	must(f.Kube.AppsV1().Deployments(f.credential.Namespace).Patch(f.Context(), "reader", "application/merge-patch+json",
		fmt.Appendf(nil, `{"spec":{"paused":%t}}`, paused), metav1.PatchOptions{}))
}

func (f *fixture) readers() (names []string) {
	for _, pod := range must(f.Kube.CoreV1().Pods(f.credential.Namespace).List(f.Context(), metav1.ListOptions{})).Items {
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			names = append(names, pod.Name)
		}
	}
	return names
}

func TestATokenIsMadeOnceWithJustItsRights(t *testing.T) {
	for _, major := range []int{8, 9} {
		t.Run(fmt.Sprint("Proxmox ", major), func(t *testing.T) {
			f := newFixture(t, major)
			f.wantPlan("create token ccm", "Sys.Audit VM.Audit")
			token := f.ensure()
			if labels := must(f.Kube.CoreV1().Namespaces().Get(t.Context(), f.credential.Namespace, metav1.GetOptions{})).Labels; labels["team"] != "a" {
				t.Errorf("the namespace has the labels %v", labels)
			}
			f.pve.ClearRequests()
			if again := f.ensure(); again.ID() != token.ID() || slices.ContainsFunc(f.pve.Requests(), proxmoxtest.Request.IsWrite) {
				t.Error("the second run changed something")
			}
		})
	}
}

func TestTheStoredNamesDoNotChange(t *testing.T) {
	m := &Manager{ClusterName: "lab", ClusterID: "0123456789abcdef"}
	if got := m.user("csi") + " " + m.marker(); got != "kubepve-lab-9f9f5111-csi@pve kubepve/v1 cluster=0123456789abcdef" {
		t.Errorf("got %s", got)
	}
	if _, err := m.marks("kubepve/v2 cluster=0123456789abcdef"); err == nil || !strings.Contains(err.Error(), "newer kubepve") {
		t.Errorf("a newer marker: got %v", err)
	}
	m.ClusterName = strings.Repeat("n", 63)
	if user := m.user("csi"); len(user) > 64 {
		t.Errorf("Proxmox would refuse %s", user)
	}
}

func TestDamageIsShownAndMended(t *testing.T) {
	for want, damage := range map[string]func(*fixture) error{
		"it was revoked":   func(f *fixture) error { return f.root.DeleteToken(f.Context(), f.held().ID()) },
		"its user is gone": func(f *fixture) error { return f.root.DeleteUser(f.Context(), f.held().User()) },
		"it has expired":   func(f *fixture) error { f.pve.ExpireToken(f.held().ID(), time.Now().Add(-time.Hour)); return nil },
		"holds no token":   func(f *fixture) error { f.loseSecret(); return nil },
		"refuses the secret": func(f *fixture) error {
			f.editSecret(func(s *corev1.Secret) { s.Data = must(f.credential.SecretData(f.held().ID(), "mistyped")) })
			return nil
		},
		"privileges VM.Audit": func(f *fixture) error {
			return f.root.PutRole(f.Context(), proxmox.Role{Name: f.role("ccm"), Privileges: []string{"VM.Audit"}})
		},
		"ACL on /": func(f *fixture) error {
			return f.root.Revoke(f.Context(), proxmox.ACL{Path: "/", Role: f.role("ccm"), Subject: f.user("ccm")})
		},
		"url https://pve.example.com:8006/api2/json https://pve2": func(f *fixture) error {
			f.credential.Config.Clusters[0].URL = "https://pve2.example.com:8006/api2/json"
			return nil
		},
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t, 9)
			token := f.ensure()
			if err := damage(f); err != nil {
				t.Fatal(err)
			}
			if plan := f.plan(); !strings.Contains(plan, want) || strings.Contains(plan, token.Secret()) {
				t.Errorf("the plan is %q", plan)
			}
			f.ensure()
		})
	}
}

func TestTheOldTokenWorksUntilItsReadersHaveRestarted(t *testing.T) {
	f := newFixture(t, 9)
	old := f.ensure()
	reader := f.startReader(true)
	f.loseSecret()

	f.RestartTimeout = time.Second
	if err := f.Ensure(t.Context(), f.credential); !strings.Contains(fmt.Sprint(err), "no token was revoked") {
		t.Fatalf("with a reader that is not replaced: got %v", err)
	}
	if !slices.Contains(f.ours(), old.ID()) {
		t.Fatal("the old token was revoked while a pod used it")
	}
	f.wantPlan("restart the readers")

	f.pause(false)
	f.RestartTimeout = 0
	if f.ensure().ID() == old.ID() || slices.Contains(f.readers(), reader) {
		t.Error("the token or its reader was not replaced")
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// faulty returns a manager that loses the reply to its nth write, to Proxmox or
// to Kubernetes, and then calls struck.
func (f *fixture) faulty(n int, struck func()) (_ *Manager, stop func()) {
	var writes atomic.Int32
	strikes := func(method string) bool { return method != http.MethodGet && int(writes.Add(1)) == n }
	stop = f.pve.Inject(proxmoxtest.Fault{
		When: func(r proxmoxtest.Request) bool { return strikes(r.Method) }, After: func(proxmoxtest.Request) { struck() }, LoseReply: true,
	})
	config := rest.CopyConfig(f.cluster.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil && strikes(r.Method) {
				struck()
				return nil, errors.Join(errors.New("the reply was lost"), response.Body.Close())
			}
			return response, err
		})
	})
	m := *f.Manager
	m.Kube = kubernetes.NewForConfigOrDie(config)
	return &m, stop
}

func TestAKillOrALostReplyAtAnyWriteLosesAndLeaksNothing(t *testing.T) {
	const enough = 9
	for n := 1; n <= enough; n++ {
		for _, killed := range []bool{true, false} {
			t.Run(fmt.Sprintf("write %d, killed %t", n, killed), func(t *testing.T) {
				f := newFixture(t, 9)
				for range 2 { // making it, then replacing it
					ctx, kill := context.WithCancel(t.Context())
					var struck atomic.Bool
					m, stop := f.faulty(n, func() {
						if struck.Store(true); killed {
							kill()
						}
					})
					err := m.Ensure(ctx, f.credential)
					kill()
					stop()
					if n == 1 && !struck.Load() || n == enough && struck.Load() {
						t.Error("this test does not cover every write")
					}
					if killed {
						f.ensure()
					} else if err != nil {
						t.Fatal(err)
					}
					f.settled()
					f.loseSecret()
				}
			})
		}
	}
}

func TestRunsAtOnceAgreeOnOneToken(t *testing.T) {
	f := newFixture(t, 9)
	for range 5 {
		var running sync.WaitGroup
		for range 3 {
			running.Go(func() {
				if err := f.Ensure(t.Context(), f.credential); err != nil {
					t.Error(err)
				}
			})
		}
		running.Wait()
		f.settled()
		f.loseSecret()
	}
}

func TestATokenThatAnotherRunRevokedIsNeverWritten(t *testing.T) {
	f := newFixture(t, 9)
	f.ensure()
	f.loseSecret()
	// The second run does all its work between the first one's create and write.
	var second proxmox.Token
	f.pve.Inject(proxmoxtest.Fault{Method: http.MethodPost, Path: "/access/users/*/token/*", After: func(proxmoxtest.Request) {
		if err := f.Ensure(t.Context(), f.credential); err == nil {
			second = f.held()
		}
	}})
	if first := f.ensure(); first.ID() != second.ID() {
		t.Errorf("the second run wrote %s, and the first overwrote it with %s", second.ID(), first.ID())
	}
}

func TestAGivenTokenIsCheckedAndWritten(t *testing.T) {
	f := newFixture(t, 9)
	f.ensure()
	f.credential.Token = spec.Literal(f.pve.AddToken("mine@pve!weak", proxmoxtest.Grant{Path: "/", Privileges: []string{"VM.Audit"}}))
	f.wantPlan("error: ", "mine@pve!weak lacks Sys.Audit, VM.GuestAgent.Audit")

	f.credential.Token = spec.Literal(f.pve.AddToken("mine@pve!full", proxmoxtest.Grant{Path: "/", Privileges: f.credential.Privileges(9)}))
	if err := f.Ensure(t.Context(), f.credential); err != nil {
		t.Fatal(err)
	}
	must(f.Remove(t.Context(), must(f.PlanRemove(t.Context(), f.credential))))
	if id := f.held().ID(); id != "mine@pve!full" || len(f.ours()) > 0 || f.plan() != "" {
		t.Errorf("the Secret holds %s, and Proxmox has %q of ours", id, f.ours())
	}
}

func TestWhatIsSomebodyElsesIsNotTaken(t *testing.T) {
	f := newFixture(t, 9)
	f.ensure()
	f.editSecret(func(s *corev1.Secret) { s.Labels = nil })
	f.wantPlan("error: ", "somebody else made Secret")
	f.editSecret(func(s *corev1.Secret) { s.Annotations = map[string]string{"meta.helm.sh/release-name": "config"} })
	f.ensure()

	user := f.user("ccm")
	for want, as := range map[string]proxmox.User{
		"not marked as this cluster's": {ID: user, Comment: "made by hand"},
		"disabled it":                  {ID: user, Comment: f.marker(), Disabled: true},
	} {
		if err := errors.Join(f.root.DeleteUser(t.Context(), user), f.root.CreateUser(t.Context(), as)); err != nil {
			t.Fatal(err)
		}
		f.wantPlan("error: ", want)
	}
}

func TestRemoveTakesOnlyWhatIsProvablyThisClusters(t *testing.T) {
	f := newFixture(t, 9)
	f.ensure()
	ctx := t.Context()
	namesake, theirs, driver := *f.Manager, f.credential, f.credential
	namesake.ClusterID, theirs.Secret = "fedcba9876543210", "theirs"
	driver.Name, driver.Secret = "csi", "driver"
	if err := errors.Join(
		namesake.Ensure(ctx, theirs), f.Ensure(ctx, driver),
		f.root.CreateUser(ctx, proxmox.User{ID: "copy@pve", Comment: f.marker()}),
		f.root.Grant(ctx, proxmox.ACL{Path: "/", Role: f.role("ccm"), Subject: "copy@pve"}),
	); err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("[delete token %s delete token %s]", f.user("csi"), f.role("csi"))
	planned := must(f.PlanRemove(ctx, f.credential))
	if done := must(f.Remove(ctx, planned)); fmt.Sprint(planned) != want || fmt.Sprint(done) != want {
		t.Errorf("keeping one: planned %v and did %v", planned, done)
	}
	f.pve.Inject(proxmoxtest.Fault{Method: http.MethodDelete, LoseReply: true})
	if done := fmt.Sprint(must(f.Remove(ctx, must(f.PlanRemove(ctx))))); done != "[delete token "+f.user("ccm")+"]" {
		t.Errorf("keeping none, with a role lent out: did %s", done)
	}
	if steps := must(namesake.Plan(ctx, theirs)); len(steps) > 0 || len(f.ours()) != 1 {
		t.Errorf("the other cluster has the plan %v, and Proxmox has %q", steps, f.ours())
	}
}
