package chart

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubepve/kubepve/cluster/addons"
)

// cachePath keeps repositories apart, since a mirror's chart of the same name
// and version need not be the same chart.
func (l *Loader) cachePath(source addons.Chart) string {
	if l.CacheDir == "" {
		return ""
	}
	repository := sha256.Sum256([]byte(strings.TrimSuffix(withoutLogin(source.Repository), "/")))
	name := url.QueryEscape(source.Name+"-"+strings.TrimPrefix(source.Version, "v")) + ".tgz"
	return filepath.Join(l.CacheDir, "charts", hex.EncodeToString(repository[:8]), name)
}

// store writes a file so that no reader sees a part of it.
func store(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".download-*")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name()) //nolint:errcheck // it is gone once renamed
	_, err = temporary.Write(data)
	if err := errors.Join(err, temporary.Close(), os.Chmod(temporary.Name(), 0o644)); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}
