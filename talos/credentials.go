package talos

import (
	"cmp"
	stdx509 "crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"
)

// DefaultLifetime is how long a client certificate is valid, unless its options say otherwise.
const DefaultLifetime = 365 * 24 * time.Hour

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
	// Roles are some of [Roles], whose "os:" may be left out. The default is os:admin.
	// With any others the context is ROLE@Cluster, so that it can stand beside the administrator's.
	Roles []string
}

// Roles returns the roles that Talos knows.
func Roles() []string { return role.All.Strings() }

func parseRoles(names []string) (role.Set, error) {
	if len(names) == 0 {
		return role.MakeSet(role.Admin), nil
	}
	var roles []role.Role
	for _, name := range names {
		r := role.Role(role.Prefix + strings.TrimPrefix(name, role.Prefix))
		if !role.All.Includes(r) {
			return role.Zero, fmt.Errorf("there is no Talos role %q; there are %s", name, strings.Join(Roles(), ", "))
		}
		roles = append(roles, r)
	}
	return role.MakeSet(roles...), nil
}

// Talosconfig returns a client config for talosctl, with a new certificate.
func (s *Secrets) Talosconfig(opts TalosconfigOptions) ([]byte, error) {
	if opts.Cluster == "" {
		return nil, errors.New("a talosconfig needs the cluster's name")
	}
	roles, err := parseRoles(opts.Roles)
	if err != nil {
		return nil, err
	}
	client, err := s.talosClient(cmp.Or(opts.Lifetime, DefaultLifetime), roles)
	if err != nil {
		return nil, err
	}
	name := opts.Cluster
	if all := strings.Join(roles.Strings(), "+"); all != string(role.Admin) {
		name = strings.NewReplacer(role.Prefix, "", ":", "-").Replace(all) + "@" + name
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
	}{name, map[string]context{name: {
		Endpoints: opts.Endpoints,
		Nodes:     opts.Nodes,
		CA:        encode(s.bundle.Certs.OS.Crt),
		Crt:       encode(client.CrtPEM),
		Key:       encode(client.KeyPEM),
	}}})
}

// KubeconfigOptions says what goes into a kubeconfig.
type KubeconfigOptions struct {
	// Cluster names the cluster. The user and the context are User@Cluster, or admin@Cluster.
	Cluster string
	// Server is the URL of the Kubernetes API, such as https://192.0.2.10:6443.
	Server string
	// Lifetime is how long the certificate is valid. The default is a year.
	// Kubernetes cannot revoke it.
	Lifetime time.Duration
	// User is whom the certificate is for, with only what RBAC gives that name and
	// Groups. The default is an administrator, in the group system:masters.
	User   string
	Groups []string
}

// subject returns the user and the groups of the certificate.
func (o KubeconfigOptions) subject() (user string, groups []string, _ error) {
	const admin = constants.KubernetesAdminCertCommonName
	switch {
	case o.User == "" && len(o.Groups) == 0:
		return admin, []string{constants.KubernetesAdminCertOrganization}, nil
	case o.User == "":
		return "", nil, errors.New("groups need the name of a user")
	case o.User == admin:
		return "", nil, fmt.Errorf("the user %s is the administrator: name another, or none", admin)
	}
	for _, name := range append([]string{o.User}, o.Groups...) {
		if name == "" || name != strings.TrimSpace(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return "", nil, fmt.Errorf("%q is no name for a user or a group", name)
		}
	}
	return o.User, o.Groups, nil
}

// Kubeconfig returns a kubeconfig with a new certificate. It signs it here, so
// no node has to be up.
func (s *Secrets) Kubeconfig(opts KubeconfigOptions) ([]byte, error) {
	if opts.Cluster == "" {
		return nil, errors.New("a kubeconfig needs the cluster's name")
	}
	if err := checkEndpoint(opts.Server); err != nil {
		return nil, err
	}
	name, groups, err := opts.subject()
	if err != nil {
		return nil, err
	}
	client, err := issue(s.bundle.Certs.K8s, cmp.Or(opts.Lifetime, DefaultLifetime), x509.CommonName(name), x509.Organization(groups...))
	if err != nil {
		return nil, fmt.Errorf("sign a Kubernetes client certificate: %w", err)
	}
	type entry struct {
		Name    string            `yaml:"name"`
		Cluster map[string]string `yaml:"cluster,omitempty"`
		User    map[string]string `yaml:"user,omitempty"`
		Context map[string]string `yaml:"context,omitempty"`
	}
	user := name + "@" + opts.Cluster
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
			"client-certificate-data": encode(client.CrtPEM),
			"client-key-data":         encode(client.KeyPEM),
		}}},
		Contexts: []entry{{Name: user, Context: map[string]string{
			"cluster": opts.Cluster, "user": user, "namespace": "default",
		}}},
		CurrentContext: user,
	})
}

func (s *Secrets) talosClient(lifetime time.Duration, roles role.Set) (*x509.KeyPair, error) {
	client, err := issue(s.bundle.Certs.OS, lifetime, x509.Organization(roles.Strings()...))
	if err != nil {
		return nil, fmt.Errorf("sign a Talos client certificate: %w", err)
	}
	return client, nil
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
