package talos

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"filippo.io/age"

	"github.com/kubepve/kubepve/internal/atomicfile"
	"github.com/kubepve/kubepve/internal/gitignore"
)

// LoadSecrets reads a file as [ParseSecrets] does. When there is no such file
// the error matches [fs.ErrNotExist].
func LoadSecrets(path string, identities ...age.Identity) (*Secrets, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's secrets: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretsBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the cluster's secrets: %w", err)
	}
	s, err := ParseSecrets(data, identities...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// Save writes the secrets to a new file that only its owner can read, encrypted
// if there are recipients. The file appears whole or not at all. One that is
// not encrypted is first listed in the .gitignore beside it.
//
// Save never replaces a file. If one is there, or another process makes it
// first, the error matches [fs.ErrExist]: load that file and drop these secrets.
func (s *Secrets) Save(path string, recipients ...age.Recipient) error {
	data, err := s.Marshal(recipients...)
	if err == nil && len(recipients) == 0 {
		err = gitignore.Files(filepath.Dir(path), filepath.Base(path))
	}
	if err == nil {
		err = atomicfile.Create(path, atomicfile.Bytes(data))
	}
	if err != nil {
		return fmt.Errorf("save the cluster's secrets to %s: %w", path, err)
	}
	return nil
}
