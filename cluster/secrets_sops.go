package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/atomicfile"
	"github.com/kubepve/kubepve/talos"
)

var sealedName = regexp.MustCompile(`\.sops\.ya?ml$`)

// sealedSecrets returns the secrets file as it is now, if it is encrypted with SOPS.
func (c *Cluster) sealedSecrets() []byte { return spec.Lookup{}.Ciphertext(c.secretsPath()) }

// keepsSecretsSealed reports whether the secrets file is encrypted with SOPS, or will be once it is made.
func (c *Cluster) keepsSecretsSealed() bool {
	if _, err := os.Stat(c.secretsPath()); errors.Is(err, fs.ErrNotExist) {
		return c.file.Secrets.Age == nil && sealedName.MatchString(c.secretsPath())
	}
	return c.sealedSecrets() != nil
}

func (c *Cluster) unsealSecrets(data []byte) (secrets *talos.Secrets, err error) {
	if data, err = c.opts.Lookup.SOPS.Decrypt(c.secretsPath(), data); err == nil {
		secrets, err = talos.ParseSecrets(data)
	}
	if err != nil {
		return nil, fmt.Errorf("read the cluster's secrets: %s: %w", c.secretsPath(), err)
	}
	return secrets, nil
}

// privateField matches the lines of a bundle that must not be left in the open.
var privateField = regexp.MustCompile(`(?m)^ *(id|key|\w*secret|\w*token): (\S{8,})$`)

// saveSealed writes a new bundle only if all of its secrets are encrypted, and it opens again.
func (c *Cluster) saveSealed(secrets *talos.Secrets) error {
	path := c.secretsPath()
	if c.opts.Lookup.SOPS == nil {
		return fmt.Errorf("%s is to be encrypted with SOPS, and the Lookup has none", path)
	}
	plain, err := secrets.Marshal()
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	sealed, err := c.opts.Lookup.SOPS.Encrypt(path, plain)
	if err != nil {
		return fmt.Errorf("encrypt the cluster's secrets to %s, which needs sops and a creation rule in .sops.yaml: %w", path, err)
	}
	for _, field := range privateField.FindAllSubmatch(plain, -1) {
		if bytes.Contains(sealed, field[2]) {
			return fmt.Errorf("the rule in .sops.yaml would leave the field %s of %s unencrypted: give that file a rule that encrypts every value", field[1], path)
		}
	}
	if _, err := c.unsealSecrets(sealed); err != nil {
		return err
	}
	return atomicfile.Create(path, atomicfile.Bytes(sealed))
}
