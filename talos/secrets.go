package talos

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// ErrEncrypted means that the secrets are encrypted with age, and that none of
// the identities given opens them.
var ErrEncrypted = errors.New("the secrets are encrypted with age")

const (
	// clockSkew is how far back certificates are dated, so that a node whose
	// clock is behind ours accepts them.
	clockSkew = time.Hour

	// maxSecretsBytes is a hundred times the size of a real bundle.
	maxSecretsBytes = 1 << 20

	ageHeader = "age-encryption.org/"
)

// Secrets holds a cluster's certificate authorities, keys and tokens: what
// "talosctl gen secrets" writes. Whoever has them owns the cluster, and without
// them it cannot be managed. Printing or encoding a Secrets shows its
// [Secrets.ClusterID] and nothing else.
type Secrets struct {
	bundle *secrets.Bundle
}

// GenerateSecrets makes the secrets of a new cluster. They stay valid when the
// cluster is upgraded past talosVersion.
func GenerateSecrets(talosVersion string) (*Secrets, error) {
	version, err := parseSupported(talosVersion)
	if err != nil {
		return nil, err
	}
	bundle, err := secrets.NewBundle(secrets.NewFixedClock(time.Now().Add(-clockSkew)), contractOf(version))
	if err != nil {
		return nil, fmt.Errorf("generate the cluster's secrets: %w", err)
	}
	return &Secrets{bundle: bundle}, nil
}

// ParseSecrets reads secrets in talosctl's format. If data is encrypted with
// age, armored or not, one of the identities must open it.
func ParseSecrets(data []byte, identities ...age.Identity) (*Secrets, error) {
	if len(data) > maxSecretsBytes {
		return nil, errors.New("not a Talos secrets bundle: it is larger than 1 MiB")
	}
	plain, err := decrypt(data, identities)
	if err != nil {
		return nil, err
	}
	var file struct {
		secrets.Bundle `yaml:",inline"`

		SOPS    yaml.Node `yaml:"sops"`
		Machine yaml.Node `yaml:"machine"`
	}
	err = yaml.Unmarshal(plain, &file)
	switch {
	case bytes.Contains(plain, []byte("ENC[AES256_GCM,")) || !file.SOPS.IsZero():
		return nil, errors.New(`the secrets are encrypted with SOPS: decrypt them with "sops -d", or encrypt the whole file with age`)
	case err != nil:
		return nil, fmt.Errorf("not a Talos secrets bundle: %s", withoutValues(err))
	case !file.Machine.IsZero():
		return nil, errors.New(`this is a machine config: take the secrets from it with "talosctl gen secrets --from-controlplane-config"`)
	}
	if roots, err := documents.Split(plain); err != nil || len(roots) > 1 && roots[1].Tag != "!!null" {
		return nil, errors.New("there is more than one YAML document: keep only this cluster's secrets bundle")
	}
	if err := checkBundle(file.Bundle); err != nil {
		return nil, fmt.Errorf("not a complete Talos secrets bundle: %s", strings.Join(problems(err), "; "))
	}
	return &Secrets{bundle: &file.Bundle}, nil
}

func checkBundle(bundle secrets.Bundle) error {
	// A cluster that began before Talos 1.3 may hold both encryption keys, and
	// needs both. Machinery allows one.
	if bundle.Secrets != nil && bundle.Secrets.SecretboxEncryptionSecret != "" {
		one := *bundle.Secrets
		one.AESCBCEncryptionSecret = ""
		bundle.Secrets = &one
	}
	return bundle.Validate()
}

func decrypt(data []byte, identities []age.Identity) ([]byte, error) {
	var encrypted io.Reader = bytes.NewReader(data)
	if !bytes.HasPrefix(data, []byte(ageHeader)) {
		// PowerShell adds a byte order mark, or turns the text into UTF-16.
		text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		if err != nil {
			return nil, fmt.Errorf("not a Talos secrets bundle: %w", err)
		}
		trimmed := bytes.TrimSpace(text)
		if !bytes.HasPrefix(trimmed, []byte(armor.Header)) {
			return text, nil
		}
		encrypted = armor.NewReader(bytes.NewReader(trimmed))
	}
	if len(identities) == 0 {
		return nil, fmt.Errorf("%w, and no identity was given", ErrEncrypted)
	}
	reader, err := age.Decrypt(encrypted, identities...)
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return nil, fmt.Errorf("%w for another identity than those given", ErrEncrypted)
	}
	var plain []byte
	if err == nil {
		plain, err = io.ReadAll(reader)
	}
	if err != nil {
		return nil, fmt.Errorf("the encrypted secrets are damaged: %w", err)
	}
	return plain, nil
}

// Marshal returns the secrets in talosctl's format. With recipients, the result
// is encrypted to them with age, and armored.
func (s *Secrets) Marshal(recipients ...age.Recipient) ([]byte, error) {
	plain, err := yaml.Marshal(s.bundle)
	if err != nil || len(recipients) == 0 {
		return plain, err
	}
	var out bytes.Buffer
	armored := armor.NewWriter(&out)
	encrypter, err := age.Encrypt(armored, recipients...)
	if err != nil {
		return nil, fmt.Errorf("encrypt the secrets: %w", err)
	}
	_, err = encrypter.Write(plain)
	if err = errors.Join(err, encrypter.Close(), armored.Close()); err != nil {
		return nil, fmt.Errorf("encrypt the secrets: %w", err)
	}
	return out.Bytes(), nil
}

// ClusterID returns 16 hex digits that name the cluster. It is safe to publish,
// and does not change when a certificate authority is rotated.
func (s *Secrets) ClusterID() string {
	// The ID in the bundle is the cluster's key at the discovery service, so it
	// is hashed.
	sum := sha256.Sum256([]byte("kubepve cluster id v1\x00" + s.bundle.Cluster.ID))
	return hex.EncodeToString(sum[:8])
}

// DeriveKey returns a key for a purpose. Only those who have the secrets can work
// it out, and it tells nothing of them.
func (s *Secrets) DeriveKey(purpose string) []byte {
	mac := hmac.New(sha256.New, s.bundle.Certs.OS.Key)
	mac.Write([]byte("kubepve " + purpose))
	return mac.Sum(nil)
}

// Expiries returns when each certificate authority expires, by its name: Talos,
// Kubernetes, aggregator or etcd.
func (s *Secrets) Expiries() map[string]time.Time {
	certs, expiries := s.bundle.Certs, map[string]time.Time{}
	for name, ca := range map[string]*x509.PEMEncodedCertificateAndKey{"Talos": certs.OS, "Kubernetes": certs.K8s, "aggregator": certs.K8sAggregator, "etcd": certs.Etcd} {
		// ParseSecrets refuses one that cannot be read.
		if cert, err := ca.GetCert(); err == nil {
			expiries[name] = cert.NotAfter
		}
	}
	return expiries
}

// MarshalText returns a placeholder. [Secrets.Marshal] returns the secrets.
func (s Secrets) MarshalText() ([]byte, error) {
	return fmt.Append(nil, s), nil
}

// Format prints a placeholder, whatever the verb.
func (s Secrets) Format(f fmt.State, _ rune) {
	if s.bundle == nil {
		fmt.Fprint(f, "(no secrets)")
		return
	}
	fmt.Fprintf(f, "(secrets of cluster %s)", s.ClusterID())
}
