// Package atomicfile writes files that get their name only once they are whole.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// DraftPattern matches the name of a file until it is whole.
const DraftPattern = ".partial-*"

// Create makes a file, and its directories, for their owner alone. It never
// replaces one: if the name is taken, before or during write, it returns [fs.ErrExist].
func Create(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return fs.ErrExist
	}
	return publish(path, 0o700, write, func(draft string) error {
		// Unlike a rename, a link fails when its name is taken.
		err := os.Link(draft, path)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			err = reserveAndRename(draft, path)
		}
		if errors.Is(err, fs.ErrExist) {
			return fs.ErrExist
		}
		return err
	})
}

// Replace makes or replaces a file, and makes its directories, for anyone to read.
func Replace(path string, write func(io.Writer) error) error {
	return publish(path, 0o755, write, func(draft string) error {
		if err := os.Chmod(draft, 0o644); err != nil {
			return err
		}
		return os.Rename(draft, path)
	})
}

// ReplacePrivate is like Replace, for their owner alone.
func ReplacePrivate(path string, write func(io.Writer) error) error {
	return publish(path, 0o700, write, func(draft string) error { return os.Rename(draft, path) })
}

// Bytes returns the write function for data that is at hand.
func Bytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// publish writes a draft beside path, and has name put it in its place.
func publish(path string, dirMode fs.FileMode, write func(io.Writer) error, name func(draft string) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, DraftPattern)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	if err := errors.Join(write(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := name(draft.Name()); err != nil {
		return err
	}
	syncDir(dir)
	return nil
}

// reserveAndRename serves file systems without hard links. It still replaces
// nobody's file, but a reader may see an empty one for a moment.
func reserveAndRename(draft, path string) error {
	reserved, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_ = reserved.Close() // Nothing was written.
	if err := os.Rename(draft, path); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// syncDir makes a new name survive a power cut, where the system can: Windows
// does not sync directories.
func syncDir(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}
