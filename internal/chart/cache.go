package chart

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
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
	return filepath.Join(l.CacheDir, hex.EncodeToString(repository[:8]), name)
}
