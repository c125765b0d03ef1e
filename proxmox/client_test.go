package proxmox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func TestURLsAreReadAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	const usual = "https://pve.example.com:8006/api2/json"
	for in, want := range map[string]string{
		"pve.example.com":                        usual,
		" pve.example.com:8006\n":                usual, //nolint:gocritic // as pasted
		"https://pve.example.com/":               usual,
		usual + "/":                              usual,
		"https://pve.example.com:8006/#v1:0:18:": usual,
		"https://example.com:443/pve":            "https://example.com:443/pve/api2/json",
		"2001:db8::1":                            "https://[2001:db8::1]:8006/api2/json",
		"https://[2001:db8::1]":                  "https://[2001:db8::1]:8006/api2/json",
	} {
		equal(t, must(proxmox.NormalizeURL(in)), want)
	}
}

func TestNewListsEveryProblemAndNoSecret(t *testing.T) {
	t.Parallel()
	_, err := proxmox.New([]string{"http://pve.example.com", "https://", "https://root:hunter2@pve.example.com"}, proxmox.Token{},
		proxmox.WithCA([]byte("junk")), proxmox.WithConcurrency(0, 1))
	says(t, err, "must start with https://", "is not a Proxmox URL", "must not hold credentials", "no Proxmox API token", "no PEM", "above zero")
	equal(t, strings.Contains(err.Error(), "hunter2"), false)
}

func TestASecretNeverPrints(t *testing.T) {
	var mu sync.Mutex
	var out strings.Builder
	sim, pve := start(t, proxmoxtest.Config{}, proxmox.WithTrace(func(trace proxmox.Trace) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintf(&out, "%v %#v\n", trace, trace)
	}))
	made := must(pve.CreateToken(t.Context(), proxmox.TokenInfo{ID: "root@pam!made"}))
	for _, value := range []any{made, &made, struct{ hidden proxmox.Token }{made}, struct{ Shown proxmox.Token }{made}, pve.As(made)} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			fmt.Fprintf(&out, verb, value)
		}
		out.Write(must(json.Marshal(value)))
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
	}
	fmt.Fprint(&out, second(proxmox.ParseToken("root@pam="+made.Secret())), pve.DeleteToken(t.Context(), made.ID()+"="+made.Secret()))

	for _, secret := range []string{made.Secret(), must(proxmox.ParseToken(sim.RootToken())).Secret()} {
		equal(t, strings.Contains(out.String(), secret), false)
	}
	equal(t, strings.Contains(out.String(), "/access/users/root@pam/token/made: 200"), true)
}

func TestCertificatesAreVerifiedUnlessTheCallerSaysOtherwise(t *testing.T) {
	sim, _ := start(t, proxmoxtest.Config{})
	other := proxmoxtest.Start(t, proxmoxtest.Config{})
	endpoints := []string{sim.URL(), must(sim.Listen("pve2", "127.0.0.1:0"))}
	err := second(must(proxmox.New(endpoints, must(proxmox.ParseToken(sim.RootToken())), proxmox.WithCA(other.CA()))).Version(t.Context()))
	is(t, err, proxmox.ErrUntrusted)
	says(t, err, endpoints...)
	equal(t, strings.Count(err.Error(), "pve-root-ca.pem"), 1)
	equal(t, sim.Requests(), nil)
	ok(t, second(sim.Client("", proxmox.WithCA(other.CA()), proxmox.WithInsecure()).Version(t.Context())))
}

func TestAnEndpointThatIsDownIsPassedOverAndThenAvoided(t *testing.T) {
	sim, _ := start(t, proxmoxtest.Config{})
	second := must(sim.Listen("pve2", "127.0.0.1:0"))
	sim.SetOnline("pve1", false)
	failures := 0
	pve := must(proxmox.New([]string{sim.URL(), second}, must(proxmox.ParseToken(sim.RootToken())),
		proxmox.WithCA(sim.CA()), proxmox.WithTrace(func(trace proxmox.Trace) {
			if trace.Status == 0 {
				failures++
			}
		})))
	// Even a write moves on, since it cannot have arrived.
	ok(t, pve.CreateUser(t.Context(), proxmox.User{ID: "a@pve"}))
	ok(t, pve.CreateUser(t.Context(), proxmox.User{ID: "b@pve"}))
	equal(t, failures, 1)
}

func TestWithEveryEndpointDownAWriteIsCertainlyNotMade(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	sim.SetOnline("pve1", false)
	err := pve.CreateUser(t.Context(), proxmox.User{ID: "a@pve"})
	is(t, err, proxmox.ErrUnreachable)
	isNot(t, err, proxmox.ErrUncertain)
	says(t, err, "create user a@pve", sim.URL())
}

func TestOnlyWhatIsSafeIsRepeated(t *testing.T) {
	t.Parallel()
	const lockTimeout = "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout"
	create := func(ctx context.Context, pve *proxmox.Client) error {
		return pve.CreateVM(ctx, proxmox.VMRef{Host: "pve1", VMID: 101}, proxmox.VMSpec{}, proxmox.CreateOptions{})
	}
	read := func(ctx context.Context, pve *proxmox.Client) error { return second(pve.VM(ctx, vm100)) }
	startVM := func(ctx context.Context, pve *proxmox.Client) error { return pve.StartVM(ctx, vm100) }
	deleteVM := func(ctx context.Context, pve *proxmox.Client) error { return pve.DeleteVM(ctx, vm100) }
	newToken := func(ctx context.Context, pve *proxmox.Client) error {
		return second(pve.CreateToken(ctx, proxmox.TokenInfo{ID: "root@pam!new"}))
	}
	for name, c := range map[string]struct {
		call  func(context.Context, *proxmox.Client) error
		fault proxmoxtest.Fault
		sent  int
		want  error
	}{
		"a read whose reply is lost":         {read, proxmoxtest.Fault{LoseReply: true, Times: 2}, 3, nil},
		"a read that never gets through":     {read, proxmoxtest.Fault{Status: 595, Times: proxmoxtest.Forever}, 4, proxmox.ErrUnreachable},
		"a start whose reply is lost":        {startVM, proxmoxtest.Fault{LoseReply: true}, 2, nil},
		"a create that was not forwarded":    {create, proxmoxtest.Fault{Status: 595}, 2, nil},
		"a create that waited for a lock":    {create, proxmoxtest.Fault{Status: 500, Message: lockTimeout}, 2, nil},
		"a delete whose task did not start":  {deleteVM, proxmoxtest.Fault{Status: 500, Message: "got no worker upid - start worker failed"}, 2, nil},
		"not a create that was forwarded":    {create, proxmoxtest.Fault{Status: 596}, 1, proxmox.ErrUncertain},
		"not a create whose reply is lost":   {create, proxmoxtest.Fault{LoseReply: true}, 1, proxmox.ErrUncertain},
		"not a delete whose reply is lost":   {deleteVM, proxmoxtest.Fault{LoseReply: true}, 1, proxmox.ErrUncertain},
		"not a token whose secret is lost":   {newToken, proxmoxtest.Fault{LoseReply: true}, 1, proxmox.ErrUncertain},
		"not a request with a refused token": {read, proxmoxtest.Fault{Status: 401}, 1, proxmox.ErrUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			sim, pve := start(t, proxmoxtest.Config{})
			addVM(t, sim, vm100, false, nil)
			sim.Inject(c.fault)
			is(t, c.call(t.Context(), pve), c.want)
			first := sim.Requests()[0]
			equal(t, count(sim, first.Method, first.Path), c.sent)
		})
	}
}

func TestCancellingAnUploadEndsItAndSaysItIsUncertain(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	sim.Inject(proxmoxtest.Fault{Method: "POST", Before: func(proxmoxtest.Request) { cancel(); <-t.Context().Done() }})
	is(t, second(pve.UploadISO(ctx, "pve1", "local", "a.iso", []byte("a"))), context.Canceled, proxmox.ErrUncertain)
}

// stub answers each path with fixed JSON, for shapes that the simulator never sends.
func stub(t *testing.T, replies func(r *http.Request) (status int, body string)) *proxmox.Client {
	t.Helper()
	t.Parallel()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, body := replies(r)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return must(proxmox.New([]string{server.URL}, must(proxmox.ParseToken("a@pve!tt=s")), proxmox.WithInsecure(), proxmox.WithRetry(1, time.Millisecond)))
}

func TestScalarsAreReadInEveryFormThatPerlSends(t *testing.T) {
	pve := stub(t, func(*http.Request) (int, string) {
		return 200, `{"data":[{"vmid":"100","node":"pve1","name":2024,"tags":7,"template":true,"maxmem":1.073741824e9,"maxcpu":"2","pool":null}]}`
	})
	want := proxmox.Guest{VMID: 100, Host: "pve1", Name: "2024", Tags: []string{"7"}, Template: true, Memory: gib, CPUs: 2}
	equal(t, must(pve.Guests(t.Context())), []proxmox.Guest{want})
}

func TestAServerThatIsNotProxmoxIsAnErrorAndNeverAnEmptyList(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		status int
		body   string
	}{"a login page": {200, "<html>"}, "a redirect": {302, ""}, "a 404": {404, "not found"}, "no data": {200, `{"data":null}`}} {
		t.Run(name, func(t *testing.T) {
			pve := stub(t, func(*http.Request) (int, string) { return c.status, c.body })
			isNot(t, second(pve.Guests(t.Context())), proxmox.ErrNotFound)
			isNot(t, second(pve.VM(t.Context(), vm100)), proxmox.ErrNotFound)
			equal(t, second(pve.VMIDFree(t.Context(), 100)) != nil, true)
		})
	}
}

func TestAVMUnderHighAvailabilityIsWatchedUntilItHasStopped(t *testing.T) {
	looks := 0
	pve := stub(t, func(r *http.Request) (int, string) {
		switch {
		case r.ContentLength > 0:
			return 400, `{"errors":{"overrule-shutdown":"Not applicable for HA resources."}}`
		case r.Method == http.MethodPost:
			return 200, `{"data":"UPID:pve1:00000001:00000001:60000000:hastop:100:a@pve!tt:"}`
		case strings.Contains(r.URL.Path, "/tasks/"):
			return 200, `{"data":{"status":"stopped","exitstatus":"OK"}}`
		}
		if looks++; looks < 3 {
			return 200, `{"data":{"status":"running"}}`
		}
		return 200, `{"data":{"status":"stopped"}}`
	})
	ok(t, pve.StopVM(t.Context(), vm100))
	equal(t, looks, 3)
}
