package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"github.com/kubepve/kubepve/internal/gitignore"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos"
)

func (c *Cluster) secretsPath() string { return c.opts.Lookup.Path(c.file.Secrets.File) }

// findSecrets returns nil, and no error, if there is no secrets file.
func (c *Cluster) findSecrets() (*talos.Secrets, error) {
	identities, _, err := c.ageKeys()
	if err != nil {
		return nil, err
	}
	if data := c.sealedSecrets(); data != nil && c.opts.Lookup.SOPS != nil {
		return c.unsealSecrets(data)
	}
	secrets, err := talos.LoadSecrets(c.secretsPath(), identities...)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return secrets, err
}

func (c *Cluster) requireSecrets() (*talos.Secrets, error) {
	secrets, err := c.findSecrets()
	if err == nil && secrets == nil {
		err = fmt.Errorf("cluster %s has no secrets at %s (%w): apply creates them for a new cluster; for one that exists, put the file back or name it in spec.secrets.file",
			c.file.Name, c.secretsPath(), fs.ErrNotExist)
	}
	return secrets, err
}

// ignoreCredentials keeps a plain secrets file out of the repository that it is
// in, whoever wrote it, and the configs that the manual has people save beside it.
func (c *Cluster) ignoreCredentials() {
	dir := filepath.Dir(c.secretsPath())
	if !gitignore.InRepository(dir) {
		return
	}
	names := []string{c.file.Name + ".kubeconfig", c.file.Name + ".talosconfig"}
	if c.file.Secrets.Age == nil && !c.keepsSecretsSealed() {
		names = append(names, filepath.Base(c.secretsPath()))
	}
	if err := gitignore.Files(dir, names...); err != nil {
		c.onEvent.Report("secrets", progress.Warning, "git may not ignore %s: %v", words.List(names, "and"), err)
	}
}

// createSecrets returns the secrets that are in the file afterwards, which are
// another run's if that was quicker.
func (c *Cluster) createSecrets() (*talos.Secrets, error) {
	secrets, err := talos.GenerateSecrets(c.file.Talos.Version.String())
	if err != nil {
		return nil, err
	}
	_, recipients, err := c.ageKeys()
	if err != nil {
		return nil, err
	}
	if c.keepsSecretsSealed() {
		err = c.saveSealed(secrets)
	} else {
		err = secrets.Save(c.secretsPath(), recipients...)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// Reading back proves that the bundle opens before anything depends on it.
	return c.requireSecrets()
}

func (c *Cluster) ageKeys() ([]age.Identity, []age.Recipient, error) {
	keys := c.file.Secrets.Age
	if keys == nil {
		return nil, nil, nil
	}
	private, err := keys.Identity.Resolve(c.opts.Lookup)
	if err != nil {
		return nil, nil, c.file.Problem("spec.secrets.age.identity", "%v", err)
	}
	identities, err := age.ParseIdentities(strings.NewReader(private))
	if err != nil {
		// The parser's message may quote the key.
		return nil, nil, c.file.Problem("spec.secrets.age.identity", "this is not an age private key (AGE-SECRET-KEY-...)")
	}
	var recipients []age.Recipient
	if len(keys.Recipients) > 0 {
		if recipients, err = age.ParseRecipients(strings.NewReader(strings.Join(keys.Recipients, "\n"))); err != nil {
			return nil, nil, c.file.Problem("spec.secrets.age.recipients", "%v", err)
		}
	}
	for _, identity := range identities {
		switch own := identity.(type) {
		case *age.X25519Identity:
			recipients = append(recipients, own.Recipient())
		case *age.HybridIdentity:
			recipients = append(recipients, own.Recipient())
		}
	}
	return identities, recipients, nil
}
