package dns_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/wait"
)

// The key has the least rights that the docs name, and the server contacts nobody.
const namedConf = `
key kubepve { algorithm hmac-sha256; secret %q; };
controls { };
options {
	directory %q; pid-file none; session-keyfile none;
	listen-on port %d { 127.0.0.1; }; listen-on-v6 { none; };
	recursion no; dnssec-validation no; notify no; allow-transfer { none; };
};
zone example.com {
	type primary; file "example.com.zone";
	update-policy { grant kubepve name k8s.example.com A AAAA; grant kubepve name _kubepve.k8s.example.com TXT; };
};
`

const zoneFile = `$TTL 300
@     SOA   ns admin 1 3600 600 86400 300
@     NS    ns
ns    A     192.0.2.53
*     A     192.0.2.80
www   A     192.0.2.81
alias CNAME www
`

// startBIND returns a way to reach a real name server with a given key.
func startBIND(t *testing.T) func(key string) dns.Provider {
	t.Helper()
	named := os.Getenv("KUBEPVE_NAMED")
	if named == "" {
		t.Skip("set KUBEPVE_NAMED to the path of BIND's named to test against it")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address, dir := listener.Addr().(*net.TCPAddr), t.TempDir()
	conf := filepath.Join(dir, "named.conf")
	server := exec.CommandContext(t.Context(), named, "-g", "-n", "1", "-c", conf)
	server.Stderr = t.Output()
	if err := errors.Join(listener.Close(),
		os.WriteFile(conf, fmt.Appendf(nil, namedConf, secret, dir, address.Port), 0o600),
		os.WriteFile(filepath.Join(dir, "example.com.zone"), []byte(zoneFile), 0o600),
		server.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })

	with := func(key string) dns.Provider {
		p, err := dns.FromSpec(spec.DNS{RFC2136: &spec.RFC2136{Server: address.String(), KeyName: "kubepve", Key: spec.Literal(key)}}, spec.Lookup{})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	if err := wait.For(t.Context(), time.Minute, "named to load the zone", func(ctx context.Context) error {
		_, err := dns.Plan(ctx, with(secret), endpoint())
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return with
}

func TestBINDKeepsTheRecordsUnderTheLeastPolicy(t *testing.T) {
	t.Parallel()
	with := startBIND(t)
	p, e := with(secret), endpoint("192.0.2.1", "2001:db8::1")
	wantSteps(t, dns.Apply, p, e, "create A 192.0.2.1", "create AAAA 2001:db8::1")
	wantSteps(t, dns.Plan, p, e)

	e = endpoint("192.0.2.2", "2001:db8::1")
	e.TTL = time.Minute
	wantSteps(t, dns.Apply, p, e, "update AAAA", "create A 192.0.2.2", "delete A 192.0.2.1")
	wantSteps(t, dns.Plan, p, e)
	wantSteps(t, dns.Remove, p, e, "delete A 192.0.2.2", "delete AAAA 2001:db8::1")
	wantSteps(t, dns.Plan, p, endpoint())

	for host, want := range map[string]string{"www": "A 192.0.2.81", "alias": "CNAME www.example.com.", "other": "let the key kubepve. update"} {
		e.Host = host + ".example.com"
		if _, err := dns.Apply(t.Context(), p, e); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", host, err, want)
		}
	}
	if _, err := dns.Plan(t.Context(), with("d3Jvbmc="), e); err == nil || !strings.Contains(err.Error(), "BADSIG") {
		t.Errorf("a wrong key: got %v", err)
	}
}
