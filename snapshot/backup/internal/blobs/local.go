package blobs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// local is this machine's file system.
type local struct{}

func (l local) use(ctx context.Context, work func(fileSystem) error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return work(l)
}

func (local) close() {}

func (local) Open(name string) (io.ReadSeekCloser, error) { return os.Open(name) }
func (local) Stat(name string) (fs.FileInfo, error)       { return os.Stat(name) }
func (local) MkdirAll(name string) error                  { return os.MkdirAll(name, 0o700) }
func (local) Remove(name string) error                    { return os.Remove(name) }

func (local) Create(name string) (newFile, error) {
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func (local) ReadDir(name string) ([]fs.FileInfo, error) {
	entries, err := os.ReadDir(name)
	var infos []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return infos, err
}

func (local) Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	_ = dir.Sync() // Windows and some network file systems cannot.
	return dir.Close()
}
