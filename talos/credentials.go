package talos

import (
	"cmp"
	stdx509 "crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"
)

const defaultLifetime = 365 * 24 * time.Hour

// TalosconfigOptions says what goes into a talosconfig.
type TalosconfigOptions struct {
	// Cluster names the context.
	Cluster string
	// Endpoints are the addresses that talosctl connects to: the control
	// planes' own, since a VIP is gone whenever etcd is.
	Endpoints []string
	// Nodes are the nodes that a command addresses when it names none.
	Nodes []string
	// Lifetime is how long the certificate is valid. The default is a year.
	Lifetime time.Duration
}

// Talosconfig returns a client config for talosctl, with a new administrator's
// certificate.
func (s *Secrets) Talosconfig(opts TalosconfigOptions) ([]byte, error) {
	if opts.Cluster == "" {
		return nil, errors.New("a talosconfig needs the cluster's name")
	}
	admin, err := s.talosAdmin(cmp.Or(opts.Lifetime, defaultLifetime))
	if err != nil {
		return nil, err
	}
	type context struct {
		Endpoints []string `yaml:"endpoints"`
		Nodes     []string `yaml:"nodes,omitempty"`
		CA        string   `yaml:"ca"`
		Crt       string   `yaml:"crt"`
		Key       string   `yaml:"key"`
	}
	return yaml.Marshal(struct {
		Context  string             `yaml:"context"`
		Contexts map[string]context `yaml:"contexts"`
	}{opts.Cluster, map[string]context{opts.Cluster: {
		Endpoints: opts.Endpoints,
		Nodes:     opts.Nodes,
		CA:        encode(s.bundle.Certs.OS.Crt),
		Crt:       encode(admin.CrtPEM),
		Key:       encode(admin.KeyPEM),
	}}})
}

// KubeconfigOptions says what goes into a kubeconfig.
type KubeconfigOptions struct {
	// Cluster names the cluster. The user and the context are admin@Cluster.
	Cluster string
	// Server is the URL of the Kubernetes API, such as https://192.0.2.10:6443.
	Server string
	// Lifetime is how long the certificate is valid. The default is a year.
	// Kubernetes cannot revoke it.
	Lifetime time.Duration
}

// Kubeconfig returns a kubeconfig with a new certificate in the group
// system:masters. It signs it here, so no node has to be up.
func (s *Secrets) Kubeconfig(opts KubeconfigOptions) ([]byte, error) {
	if opts.Cluster == "" {
		return nil, errors.New("a kubeconfig needs the cluster's name")
	}
	if err := checkEndpoint(opts.Server); err != nil {
		return nil, err
	}
	admin, err := issue(s.bundle.Certs.K8s, cmp.Or(opts.Lifetime, defaultLifetime),
		x509.CommonName(constants.KubernetesAdminCertCommonName),
		x509.Organization(constants.KubernetesAdminCertOrganization))
	if err != nil {
		return nil, fmt.Errorf("sign a Kubernetes client certificate: %w", err)
	}
	type entry struct {
		Name    string            `yaml:"name"`
		Cluster map[string]string `yaml:"cluster,omitempty"`
		User    map[string]string `yaml:"user,omitempty"`
		Context map[string]string `yaml:"context,omitempty"`
	}
	user := "admin@" + opts.Cluster
	return yaml.Marshal(struct {
		APIVersion     string  `yaml:"apiVersion"`
		Kind           string  `yaml:"kind"`
		Clusters       []entry `yaml:"clusters"`
		Users          []entry `yaml:"users"`
		Contexts       []entry `yaml:"contexts"`
		CurrentContext string  `yaml:"current-context"`
	}{
		APIVersion: "v1",
		Kind:       "Config",
		Clusters: []entry{{Name: opts.Cluster, Cluster: map[string]string{
			"server":                     opts.Server,
			"certificate-authority-data": encode(s.bundle.Certs.K8s.Crt),
		}}},
		Users: []entry{{Name: user, User: map[string]string{
			"client-certificate-data": encode(admin.CrtPEM),
			"client-key-data":         encode(admin.KeyPEM),
		}}},
		Contexts: []entry{{Name: user, Context: map[string]string{
			"cluster": opts.Cluster, "user": user, "namespace": "default",
		}}},
		CurrentContext: user,
	})
}

func (s *Secrets) talosAdmin(lifetime time.Duration) (*x509.KeyPair, error) {
	admin, err := issue(s.bundle.Certs.OS, lifetime, x509.Organization(string(role.Admin)))
	if err != nil {
		return nil, fmt.Errorf("sign a Talos client certificate: %w", err)
	}
	return admin, nil
}

func issue(ca *x509.PEMEncodedCertificateAndKey, lifetime time.Duration, subject ...x509.Option) (*x509.KeyPair, error) {
	if lifetime <= 0 {
		return nil, fmt.Errorf("its lifetime, %s, is not positive", lifetime)
	}
	authority, err := x509.NewCertificateAuthorityFromCertificateAndKey(ca)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	return x509.NewKeyPair(authority, append(subject,
		x509.NotBefore(now.Add(-clockSkew)),
		x509.NotAfter(now.Add(lifetime)),
		x509.KeyUsage(stdx509.KeyUsageDigitalSignature),
		// Talos refuses a client certificate that a server could use too.
		x509.ExtKeyUsage([]stdx509.ExtKeyUsage{stdx509.ExtKeyUsageClientAuth}),
	)...)
}

func checkEndpoint(endpoint string) error {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" {
		return fmt.Errorf("the Kubernetes endpoint %q is not a URL such as https://192.0.2.10:6443", endpoint)
	}
	return nil
}

func encode(pem []byte) string { return base64.StdEncoding.EncodeToString(pem) }
