// Package gitignore keeps the credentials that kubepve writes out of git.
package gitignore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/internal/atomicfile"
)

var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")

// Files has git ignore files of a directory, and any draft of them that a
// killed run leaves. Call it before they are written. It does not look for a
// repository, since "git init" often comes later.
func Files(dir string, names ...string) error {
	var patterns []string
	for _, name := range names {
		patterns = append(patterns, "/"+literal.Replace(name))
	}
	return add(dir, append(patterns, "/"+atomicfile.DraftPattern))
}

// Dir has git ignore all of a directory.
func Dir(dir string) error { return add(dir, []string{"*"}) }

// InRepository reports whether a directory is in a git work tree.
func InRepository(dir string) bool {
	for dir, _ = filepath.Abs(dir); ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil || dir == filepath.Dir(dir) {
			return err == nil
		}
	}
}

// add appends the patterns that a directory's .gitignore lacks.
func add(dir string, patterns []string) error {
	path := filepath.Join(dir, ".gitignore")
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so git would not read it: replace it with one", path)
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	lines := strings.FieldsFunc(string(old), func(r rune) bool { return r == '\n' || r == '\r' })
	patterns = slices.DeleteFunc(patterns, func(p string) bool { return slices.Contains(lines, p) || slices.Contains(lines, "*") })
	if len(patterns) == 0 {
		return nil
	}
	text := strings.Join(patterns, "\n") + "\n"
	if len(old) > 0 && old[len(old)-1] != '\n' {
		text = "\n" + text
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
