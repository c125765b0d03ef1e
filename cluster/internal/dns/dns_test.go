package dns_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/test/dnstest"
)

var secret = base64.StdEncoding.EncodeToString([]byte("the marker secret"))

// connect serves a zone and returns a provider for it that presents the given secret.
type connect func(t *testing.T, zone *dnstest.Zone, presented string) dns.Provider

func forEachProvider(t *testing.T, test func(t *testing.T, connect connect)) {
	t.Parallel()
	for name, serve := range map[string]func(*testing.T, *dnstest.Zone, spec.SecretSource) spec.DNS{
		"DigitalOcean": func(t *testing.T, zone *dnstest.Zone, token spec.SecretSource) spec.DNS {
			server := httptest.NewServer(zone.DigitalOcean(secret))
			t.Cleanup(server.Close)
			return spec.DNS{DigitalOcean: &spec.DigitalOcean{URL: server.URL, Token: token}}
		},
		"RFC 2136": func(t *testing.T, zone *dnstest.Zone, key spec.SecretSource) spec.DNS {
			address, stop, err := zone.ServeUpdates("kubepve", secret)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(stop)
			return spec.DNS{RFC2136: &spec.RFC2136{Server: address, KeyName: "kubepve", Key: key}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(t *testing.T, zone *dnstest.Zone, presented string) dns.Provider {
				provider, err := dns.FromSpec(serve(t, zone, spec.Literal(presented)), spec.Lookup{})
				if err != nil {
					t.Fatal(err)
				}
				return provider
			})
		})
	}
}

func endpoint(addresses ...string) dns.Endpoint {
	e := dns.Endpoint{Zone: "example.com", Host: "k8s.example.com", Owner: "c1"}
	for _, a := range addresses {
		e.Addresses = append(e.Addresses, netip.MustParseAddr(a))
	}
	return e
}

func record(name, rrType, data string) dnstest.Record {
	return dnstest.Record{Name: name, Type: rrType, Data: data, TTL: 300}
}

type operation func(context.Context, dns.Provider, dns.Endpoint) ([]change.Step, error)

func wantSteps(t *testing.T, do operation, p dns.Provider, e dns.Endpoint, want ...string) {
	t.Helper()
	steps, err := do(t.Context(), p, e)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range steps {
		got = append(got, string(s.Action)+strings.TrimPrefix(s.Name, e.Host))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func wantZone(t *testing.T, zone *dnstest.Zone, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, zone.Lines()); diff != "" {
		t.Fatal(diff)
	}
}

func TestRecordsFollowTheEndpointAndLeaveTheZoneAsItWas(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		zone := dnstest.NewZone("example.com", record("*", "A", "192.0.2.80"), record("www", "A", "192.0.2.1"))
		before, p := zone.Lines(), connect(t, zone, secret)

		e := endpoint("2001:db8::1", "192.0.2.1", "192.0.2.1")
		wantSteps(t, dns.Plan, p, e, "create A 192.0.2.1", "create AAAA 2001:db8::1")
		wantZone(t, zone, before...)
		wantSteps(t, dns.Apply, p, e, "create A 192.0.2.1", "create AAAA 2001:db8::1")
		// Zones hold claims in this form, so it must stay readable.
		wantZone(t, zone,
			"* 300 A 192.0.2.80",
			"_kubepve.k8s 30 TXT kubepve=1,owner=c1,address=192.0.2.1",
			"_kubepve.k8s 30 TXT kubepve=1,owner=c1,address=2001:db8::1",
			"k8s 30 A 192.0.2.1",
			"k8s 30 AAAA 2001:db8::1",
			"www 300 A 192.0.2.1")
		wantSteps(t, dns.Plan, p, e)

		e = endpoint("2001:db8::1", "192.0.2.2")
		e.TTL = time.Minute
		wantSteps(t, dns.Apply, p, e, "update AAAA", "create A 192.0.2.2", "delete A 192.0.2.1")
		wantSteps(t, dns.Plan, p, e)
		if lines := zone.Lines(); !slices.Contains(lines, "k8s 60 AAAA 2001:db8::1") {
			t.Errorf("the TTL did not change: %q", lines)
		}

		wantSteps(t, dns.PlanRemove, p, e, "delete A 192.0.2.2", "delete AAAA 2001:db8::1")
		wantSteps(t, dns.Remove, p, e, "delete A 192.0.2.2", "delete AAAA 2001:db8::1")
		wantZone(t, zone, before...)
	})
}

func TestTheZoneApexCanBeTheEndpoint(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		zone := dnstest.NewZone("example.com", record("@", "TXT", "v=spf1"))
		e := endpoint("192.0.2.1")
		e.Zone, e.Host = "Example.com.", "example.com"
		p := connect(t, zone, secret)
		wantSteps(t, dns.Apply, p, e, "create A 192.0.2.1")
		wantSteps(t, dns.Plan, p, e)
		wantZone(t, zone, "@ 30 A 192.0.2.1", "@ 300 TXT v=spf1", "_kubepve 30 TXT kubepve=1,owner=c1,address=192.0.2.1")
	})
}

func TestANameThatSomeoneElseHoldsIsRefusedUntouched(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		for want, theirs := range map[string]dnstest.Record{
			"A 192.0.2.9":           record("k8s", "A", "192.0.2.9"),
			"CNAME lb.example.net.": record("k8s", "CNAME", "lb.example.net."),
			"the cluster c2 claims": record("_kubepve.k8s", "TXT", "kubepve=1,owner=c2,address=192.0.2.1"),
		} {
			// The record lies beyond the API's first page.
			zone := dnstest.NewZone("example.com")
			for i := range 250 {
				zone.Add(record(fmt.Sprint("host", i), "A", "192.0.2.7"))
			}
			zone.Add(theirs)
			before, p := zone.Lines(), connect(t, zone, secret)
			_, err := dns.Apply(t.Context(), p, endpoint("192.0.2.1"))
			if _, ok := errors.AsType[*dns.ConflictError](err); !ok || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a conflict with %q", err, want)
			}
			wantSteps(t, dns.Remove, p, endpoint())
			wantZone(t, zone, before...)
		}
	})
}

func TestRecordsBesideOursSurviveRemoval(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		zone := dnstest.NewZone("example.com", record("k8s", "AAAA", "2001:db8::1"))
		p := connect(t, zone, secret)
		wantSteps(t, dns.Apply, p, endpoint("192.0.2.1", "2001:db8::1"), "create A 192.0.2.1")
		zone.Add(record("k8s", "A", "192.0.2.9"), record("_kubepve.k8s", "TXT", "note"))
		wantSteps(t, dns.Remove, p, endpoint(), "delete A 192.0.2.1")
		wantZone(t, zone, "_kubepve.k8s 300 TXT note", "k8s 300 A 192.0.2.9", "k8s 300 AAAA 2001:db8::1")
	})
}

func TestARunKilledAtAnyWriteIsFinishedOrUndoneByTheNext(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		target := endpoint("192.0.2.2", "192.0.2.3")
		target.TTL = time.Minute
		// interrupt moves a name to the target, with a fault at one write that also ends the run.
		interrupt := func(write int, fault dnstest.Fault) (zone *dnstest.Zone, p dns.Provider, interrupted bool) {
			zone = dnstest.NewZone("example.com")
			p = connect(t, zone, secret)
			wantSteps(t, dns.Apply, p, endpoint("192.0.2.1", "192.0.2.2"), "create A 192.0.2.1", "create A 192.0.2.2")
			ctx, kill := context.WithCancel(t.Context())
			defer kill()
			zone.OnWrite(func() dnstest.Fault {
				if write--; write != 0 {
					return dnstest.None
				}
				kill()
				return fault
			})
			_, err := dns.Apply(ctx, p, target)
			zone.OnWrite(nil)
			return zone, p, err != nil
		}
		addresses := func(zone *dnstest.Zone) []string {
			return slices.DeleteFunc(zone.Lines(), func(line string) bool { return !strings.HasPrefix(line, "k8s ") })
		}

		for _, fault := range []dnstest.Fault{dnstest.Reject, dnstest.LoseReply} {
			for write := 1; ; write++ {
				zone, p, interrupted := interrupt(write, fault)
				if len(addresses(zone)) < 2 {
					t.Errorf("write %d: an address went before its successor came: %q", write, zone.Lines())
				}
				if _, err := dns.Apply(t.Context(), p, target); err != nil {
					t.Fatalf("write %d: %v", write, err)
				}
				if got := addresses(zone); !slices.Equal(got, []string{"k8s 60 A 192.0.2.2", "k8s 60 A 192.0.2.3"}) || len(zone.Lines()) != 4 {
					t.Errorf("write %d: the next run left %q", write, zone.Lines())
				}

				zone, p, _ = interrupt(write, fault)
				if _, err := dns.Remove(t.Context(), p, target); err != nil {
					t.Fatalf("write %d: %v", write, err)
				}
				wantZone(t, zone)
				if !interrupted {
					if write < 6 {
						t.Errorf("only %d writes were interrupted", write-1)
					}
					break
				}
			}
		}
	})
}

func TestACreateWhoseReplyIsLostIsNotSentTwice(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		zone := dnstest.NewZone("example.com")
		writes := 0
		zone.OnWrite(func() dnstest.Fault {
			if writes++; writes == 4 {
				return dnstest.LoseReply
			}
			return dnstest.None
		})
		done, err := dns.Apply(t.Context(), connect(t, zone, secret), endpoint("192.0.2.1", "192.0.2.2"))
		if err == nil || len(done) != 1 || len(zone.Lines()) != 4 {
			t.Errorf("got %v, %v and %q; want one finished step, an error and four records", done, err, zone.Lines())
		}
	})
}

func TestRefusalsSayWhatToCheckAndHoldNoSecret(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		wrong := base64.StdEncoding.EncodeToString([]byte("a wrong secret"))
		p := connect(t, dnstest.NewZone("example.com"), wrong)
		_, err := dns.Plan(t.Context(), p, endpoint("192.0.2.1"))
		text := fmt.Sprintf("%v %+v %#v", err, p, p)
		if !strings.Contains(text, "refuses the token") && !strings.Contains(text, "secret of the key kubepve") || strings.Contains(text, wrong) {
			t.Errorf("a wrong secret: got %s", text)
		}

		_, err = dns.Plan(t.Context(), connect(t, dnstest.NewZone("example.net"), secret), endpoint("192.0.2.1"))
		if text := fmt.Sprint(err); !strings.Contains(text, "has no domain example.com") && !strings.Contains(text, "the zone's primary server") {
			t.Errorf("a wrong zone: got %s", text)
		}
	})
}

func TestAClaimFromANewerVersionIsRefused(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		zone := dnstest.NewZone("example.com", record("_kubepve.k8s", "TXT", "kubepve=2,owner=c1"))
		if _, err := dns.Remove(t.Context(), connect(t, zone, secret), endpoint()); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("got %v", err)
		}
	})
}

func TestProvidersListTheZone(t *testing.T) {
	forEachProvider(t, func(t *testing.T, connect connect) {
		zone := dnstest.NewZone("example.com", record("www", "A", "192.0.2.1"))
		records, err := connect(t, zone, secret).GetRecords(t.Context(), "example.com.")
		if err != nil {
			t.Fatal(err)
		}
		if rr := records[len(records)-1].RR(); rr.Name != "www" || rr.Data != "192.0.2.1" || rr.TTL != 5*time.Minute {
			t.Errorf("got %+v", records)
		}
	})
}

func TestABadEndpointIsRefusedBeforeAnyRequest(t *testing.T) {
	for want, spoil := range map[string]func(*dns.Endpoint){
		"not a name in the DNS zone": func(e *dns.Endpoint) { e.Host = "k8s.notexample.com" },
		"must be a short ID":         func(e *dns.Endpoint) { e.Owner = "" },
		"at least a second":          func(e *dns.Endpoint) { e.TTL = 30 },
		"cannot have the address":    func(e *dns.Endpoint) { e.Addresses = []netip.Addr{{}} },
	} {
		e := endpoint()
		spoil(&e)
		if _, err := dns.Apply(t.Context(), nil, e); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
