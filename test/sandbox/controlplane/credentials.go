package controlplane

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubepve/kubepve/test/testcert"
)

const (
	caFile                = "ca.crt"
	aggregatorCAFile      = "aggregator-ca.crt"
	servingCertFile       = "apiserver.crt"
	servingKeyFile        = "apiserver.key"
	serviceAccountKeyFile = "service-account.key"
	encryptionFile        = "encryption.json"
	admissionFile         = "admission.json"
)

// Identity is what makes a cluster that cluster. Keys and certificates are PEM.
type Identity struct {
	CACert, CAKey     []byte
	AggregatorCACert  []byte
	ServiceAccountKey []byte
	// SecretboxKey, in base64, encrypts Secrets in etcd.
	SecretboxKey string
}

func newIdentity() (Identity, error) {
	var id Identity
	var err error
	if id.CACert, id.CAKey, err = testcert.NewAuthority("kubernetes"); err != nil {
		return id, err
	}
	if id.AggregatorCACert, _, err = testcert.NewAuthority("front-proxy"); err != nil {
		return id, err
	}
	id.SecretboxKey = base64.StdEncoding.EncodeToString([]byte(rand.Text() + rand.Text())[:32])
	_, id.ServiceAccountKey, err = testcert.NewKey()
	return id, err
}

func (c *ControlPlane) writeCredentials(o Options) error {
	id := o.Identity
	if id.CACert == nil {
		var err error
		if id, err = newIdentity(); err != nil {
			return err
		}
	}
	ca, err := tls.X509KeyPair(id.CACert, id.CAKey)
	if err != nil {
		return fmt.Errorf("the cluster's CA: %w", err)
	}
	servingCert, servingKey, err := testcert.Issue(&ca, servingTemplate(append(o.Names, c.Address.Addr().String())))
	if err != nil {
		return err
	}
	admission, err := json.Marshal(map[string]any{
		"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": o.Admission,
	})
	if err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		caFile:                id.CACert,
		aggregatorCAFile:      id.AggregatorCACert,
		servingCertFile:       servingCert,
		servingKeyFile:        servingKey,
		serviceAccountKeyFile: id.ServiceAccountKey,
		admissionFile:         admission,
		encryptionFile:        encryptionConfig(id.SecretboxKey),
	} {
		if err := os.WriteFile(c.path(name), data, 0o600); err != nil {
			return err
		}
	}
	return c.writeKubeconfig(&ca, id.CACert)
}

func encryptionConfig(secretboxKey string) []byte {
	providers := `{"identity": {}}`
	if secretboxKey != "" {
		providers = fmt.Sprintf(`{"secretbox": {"keys": [{"name": "key2", "secret": %q}]}}, `, secretboxKey) + providers
	}
	return fmt.Appendf(nil, `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
 "resources": [{"resources": ["secrets"], "providers": [%s]}]}`, providers)
}

func (c *ControlPlane) writeKubeconfig(ca *tls.Certificate, caPEM []byte) error {
	cert, key, err := testcert.Issue(ca, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "sandbox", Organization: []string{"system:masters"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return err
	}
	c.Config = &rest.Config{
		Host:            "https://" + c.Address.String(),
		TLSClientConfig: rest.TLSClientConfig{CAData: caPEM, CertData: cert, KeyData: key},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	c.Kubeconfig = c.path("kubeconfig")
	return clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"sandbox": {Server: c.Config.Host, CertificateAuthorityData: caPEM}},
		AuthInfos:      map[string]*api.AuthInfo{"sandbox": {ClientCertificateData: cert, ClientKeyData: key}},
		Contexts:       map[string]*api.Context{"sandbox": {Cluster: "sandbox", AuthInfo: "sandbox"}},
		CurrentContext: "sandbox",
	}, c.Kubeconfig)
}

func servingTemplate(names []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "kube-apiserver"},
		DNSNames:    []string{"localhost", "kubernetes", "kubernetes.default.svc"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return template
}
