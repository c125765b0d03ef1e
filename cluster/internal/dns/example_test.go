package dns_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"net/netip"

	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/test/dnstest"
)

func ExampleApply() {
	// A local stand-in for DigitalOcean. Leave URL empty for the real one.
	server := httptest.NewServer(dnstest.NewZone("example.com").DigitalOcean("token"))
	defer server.Close()
	account := &spec.DigitalOcean{URL: server.URL, Token: spec.Literal("token")}

	provider, err := dns.FromSpec(spec.DNS{DigitalOcean: account}, spec.Lookup{})
	if err != nil {
		log.Print(err)
		return
	}
	steps, err := dns.Apply(context.Background(), provider, dns.Endpoint{
		Zone: "example.com", Host: "k8s.example.com", Owner: "lab",
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.11"), netip.MustParseAddr("2001:db8::11")},
	})
	for _, step := range steps {
		fmt.Println(step)
	}
	if err != nil {
		log.Print(err)
	}
	// Output:
	// create dns k8s.example.com A 192.0.2.11
	// create dns k8s.example.com AAAA 2001:db8::11
}
