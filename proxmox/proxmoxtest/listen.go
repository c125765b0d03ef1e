package proxmoxtest

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/test/testcert"
)

// Start returns a simulator whose first host listens on loopback until the test ends.
func Start(tb testing.TB, config Config) *Simulator {
	tb.Helper()
	s, err := New(config)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Close)
	if _, err := s.Listen(s.hosts[0].Name, "127.0.0.1:0"); err != nil {
		tb.Fatal(err)
	}
	return s
}

// servingHost is the context key of the host that a request arrived at.
type servingHost struct{}

// Listen serves the API over TLS, with a certificate from [Simulator.CA], at a
// loopback address such as "127.0.0.1:0". While the host is offline, connections
// there are dropped; with a host of "" they never are.
func (s *Simulator) Listen(hostName, address string) (url string, err error) {
	h := s.host(hostName)
	if h == nil && hostName != "" {
		return "", fmt.Errorf("there is no host %q to listen as", hostName)
	}
	if name, _, err := net.SplitHostPort(address); err != nil || !isLoopback(name) {
		return "", fmt.Errorf("%q is not a loopback address with a port", address)
	}
	listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	ip, _, _ := net.SplitHostPort(listener.Addr().String())
	certificate, err := s.authority.issue(net.ParseIP(ip))
	if err != nil {
		_ = listener.Close()
		return "", err
	}
	server := &http.Server{
		Handler:           s,
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0), // Tests break handshakes on purpose.
		BaseContext:       func(net.Listener) context.Context { return context.WithValue(s.ctx, servingHost{}, h) },
	}
	secure := tls.NewListener(listener, &tls.Config{
		MinVersion: tls.VersionTLS12,
		// The other key exchanges only make tests slower.
		CurvePreferences: []tls.CurveID{tls.CurveP256, tls.X25519},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if s.isOffline(h) {
				return nil, net.ErrClosed
			}
			return certificate, nil
		},
	})

	url = "https://" + listener.Addr().String()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.servers, s.url = append(s.servers, server), cmp.Or(s.url, url)
	s.workers.Go(func() { _ = server.Serve(secure) }) // It ends only with Close.
	return url, nil
}

func (s *Simulator) isOffline(h *host) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return h != nil && h.offline
}

func isLoopback(name string) bool { return name == "localhost" || net.ParseIP(name).IsLoopback() }

// URL returns the address of the first call to [Simulator.Listen].
func (s *Simulator) URL() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.url
}

// CA returns the cluster's root certificate, as PEM.
func (s *Simulator) CA() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.authority.pair.Certificate[0]})
}

// Client returns a client for [Simulator.URL] that trusts the CA and retries
// quickly. With a token of "" it uses [Simulator.RootToken]. It panics if the
// token is malformed or nothing listens.
func (s *Simulator) Client(token string, opts ...proxmox.Option) *proxmox.Client {
	parsed, err := proxmox.ParseToken(cmp.Or(token, s.RootToken()))
	if err != nil {
		panic("proxmoxtest: " + err.Error())
	}
	quick := []proxmox.Option{proxmox.WithCA(s.CA()), proxmox.WithRetry(4, time.Millisecond), proxmox.WithPollInterval(50 * time.Millisecond)}
	client, err := proxmox.New([]string{s.URL()}, parsed, append(quick, opts...)...)
	if err != nil {
		panic("proxmoxtest: " + err.Error())
	}
	return client
}

type authority struct{ pair tls.Certificate }

func newAuthority() (*authority, error) {
	cert, key, err := testcert.NewAuthority("Proxmox Virtual Environment")
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	return &authority{pair}, err
}

func (a *authority) issue(ip net.IP) (*tls.Certificate, error) {
	cert, key, err := testcert.Issue(&a.pair, &x509.Certificate{
		Subject: pkix.Name{CommonName: "pveproxy"}, IPAddresses: []net.IP{ip}, DNSNames: []string{"localhost"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	return &pair, err
}
