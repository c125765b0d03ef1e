package talostest

import (
	"bytes"
	"context"
	"crypto/tls"
	stdx509 "crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"time"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/crypto/x509"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// serveMaintenance serves anybody, under a certificate that nobody can verify.
func (b *boot) serveMaintenance() error {
	ca, err := x509.NewSelfSignedCertificateAuthority()
	if err != nil {
		return err
	}
	settings, err := b.tlsConfig(ca, constants.MaintenanceServiceCommonName, nil)
	if err != nil {
		return err
	}
	return b.serve(settings, true)
}

// serveConfigured serves the holders of the cluster's client certificates. A
// worker has no key to sign its own with, and may have to wait.
func (b *boot) serveConfigured() error {
	b.lab.mu.Lock()
	signer, hostname, security := b.signer(), b.hostname(), b.config.Machine().Security()
	b.awaitsCertificate = signer == nil && b.server == nil
	b.lab.mu.Unlock()
	if signer == nil {
		return nil
	}
	ca, err := x509.NewCertificateAuthorityFromCertificateAndKey(signer)
	if err != nil {
		return err
	}
	settings, err := b.tlsConfig(ca, hostname, security.CertSANs())
	if err != nil {
		return err
	}
	settings.ClientAuth, settings.ClientCAs = tls.RequireAndVerifyClientCert, stdx509.NewCertPool()
	settings.ClientCAs.AddCert(ca.Crt)
	for _, accepted := range security.AcceptedCAs() {
		settings.ClientCAs.AppendCertsFromPEM(accepted.Crt)
	}
	return b.serve(settings, false)
}

// signer returns the CA that signs the machine's certificate, if it is within
// reach. A worker finds it at the cluster's endpoint, and a VIP exists only
// while etcd has quorum.
func (b *boot) signer() *x509.PEMEncodedCertificateAndKey {
	own := b.config.Machine().Security().IssuingCA()
	if b.controlPlane() {
		return own
	}
	for _, m := range b.lab.machines {
		other := m.boot
		if other == nil || !other.servicesUp || !other.controlPlane() {
			continue
		}
		ca := other.config.Machine().Security().IssuingCA()
		_, vip := other.vip()
		if member := other.member(); own != nil && bytes.Equal(ca.Crt, own.Crt) && (!vip.IsValid() || member != nil && member.healthy()) {
			return ca
		}
	}
	return nil
}

func (b *boot) tlsConfig(ca *x509.CertificateAuthority, name string, sans []string) (*tls.Config, error) {
	names := []string{name}
	var ips []net.IP
	for _, address := range b.addresses() {
		ips = append(ips, address.Addr().AsSlice())
	}
	for _, san := range sans {
		if ip := net.ParseIP(san); ip != nil {
			ips = append(ips, ip)
		} else {
			names = append(names, san)
		}
	}
	pair, err := x509.NewKeyPair(ca, x509.CommonName(name), x509.DNSNames(names), x509.IPAddresses(ips),
		x509.NotAfter(time.Now().Add(x509.DefaultCertificateValidityDuration)),
		x509.KeyUsage(stdx509.KeyUsageDigitalSignature),
		x509.ExtKeyUsage([]stdx509.ExtKeyUsage{stdx509.ExtKeyUsageServerAuth}))
	if err != nil {
		return nil, err
	}
	return &tls.Config{Certificates: []tls.Certificate{*pair.Certificate}, MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}}, nil
}

// serve starts the API, or gives the running one a new certificate.
func (b *boot) serve(settings *tls.Config, maintenance bool) error {
	b.lab.mu.Lock()
	defer b.lab.mu.Unlock()
	if b.tls = settings; b.server != nil {
		return nil
	}
	current := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return read(b.lab, func() *tls.Config { return b.tls }), nil
	}}
	gate := gate{boot: b, maintenance: maintenance}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(current)), grpc.MaxRecvMsgSize(constants.GRPCMaxMessageSize),
		grpc.UnaryInterceptor(gate.unary), grpc.StreamInterceptor(gate.stream))
	machineapi.RegisterMachineServiceServer(server, machineService{})
	cosi.RegisterStateServer(server, resourceService{})
	if b.image.minor() >= 13 {
		machineapi.RegisterImageServiceServer(server, imageService{})
		machineapi.RegisterLifecycleServiceServer(server, lifecycleService{})
	}
	b.server = server
	for _, prefix := range b.addresses() {
		// Any other address is somebody's real one.
		if address := prefix.Addr(); address.Is4() && address.IsLoopback() {
			listener, err := new(net.ListenConfig).Listen(b.ctx, "tcp", netip.AddrPortFrom(address, constants.ApidPort).String())
			if err != nil {
				return fmt.Errorf("serve the Talos API: %w", err)
			}
			b.listeners = append(b.listeners, listener)
			go func() { _ = server.Serve(listener) }()
		}
	}
	return nil
}

// stopServing lets replies that are on their way arrive, unless the power is cut.
func (b *boot) stopServing() {
	b.lab.mu.Lock()
	server, listeners := b.server, b.listeners
	b.server, b.listeners = nil, nil
	b.lab.mu.Unlock()
	if server == nil {
		return
	}
	patience, cancel := context.WithTimeout(b.ctx, 5*time.Second)
	defer cancel()
	context.AfterFunc(patience, server.Stop)
	server.GracefulStop()
	// The server closes only those that it has begun to serve.
	for _, listener := range listeners {
		_ = listener.Close()
	}
}
