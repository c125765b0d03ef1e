package talos

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"filippo.io/age"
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
// if there are recipients. The file appears whole or not at all.
//
// Save never replaces a file. If one is there, or another process makes it
// first, the error matches [fs.ErrExist]: load that file and drop these secrets.
func (s *Secrets) Save(path string, recipients ...age.Recipient) error {
	data, err := s.Marshal(recipients...)
	if err != nil {
		return err
	}
	if err := createFile(path, data); err != nil {
		return fmt.Errorf("save the cluster's secrets to %s: %w", path, err)
	}
	return nil
}

func createFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	if err := writeAndClose(draft, data); err != nil {
		return err
	}
	// Unlike a rename, a link fails when its name is taken.
	switch err := os.Link(draft.Name(), path); {
	case errors.Is(err, fs.ErrExist):
		return fs.ErrExist
	case err != nil:
		if err := createInPlace(path, data); err != nil {
			return err
		}
	}
	syncDir(dir)
	return nil
}

// createInPlace serves file systems without hard links. It still replaces
// nothing, but a reader may see the file before it is whole.
func createInPlace(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := writeAndClose(file, data); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func writeAndClose(file *os.File, data []byte) error {
	_, err := file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// syncDir makes a new name survive a power cut, where the system can: Windows
// does not sync directories.
func syncDir(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}
