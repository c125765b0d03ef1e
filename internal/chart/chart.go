// Package chart fetches, caches and renders the add-ons' Helm charts.
// It needs the network only for a chart that is not in its cache.
package chart

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/internal/atomicfile"
)

// Loader finds charts. The zero value works, and keeps nothing on disk. It is
// safe for concurrent use, and loads each chart once.
type Loader struct {
	// CacheDir keeps the charts that were downloaded. A chart that is there is
	// never asked for again.
	CacheDir string
	// HTTPClient is [http.DefaultClient] by default.
	HTTPClient *http.Client
	// Login returns the credentials for a repository's host, if it needs any.
	Login func(host string) (username, password string)

	mu     sync.Mutex
	loaded map[addons.Chart]*loading
}

type loading struct {
	mu    sync.Mutex
	chart *Chart
}

// Chart is a loaded chart.
type Chart struct {
	// open returns a copy of its own to each caller, since Helm alters a chart
	// as it renders it.
	open func() (*helmchart.Chart, error)
	// pristine is only read.
	pristine *helmchart.Chart
	keys     func() (*keyTree, error)
}

// Version returns the chart's version.
func (c *Chart) Version() string { return c.pristine.Metadata.Version }

// Files returns all of the chart's files, those of its subcharts too, by name.
func (c *Chart) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, file := range c.pristine.Raw {
		files[file.Name] = file.Data
	}
	return files
}

// Helm returns a copy of the chart for the Helm SDK.
func (c *Chart) Helm() (*helmchart.Chart, error) { return c.open() }

// Load returns a chart from its path, the cache or its repository.
func (l *Loader) Load(ctx context.Context, source addons.Chart) (*Chart, error) {
	l.mu.Lock()
	if l.loaded == nil {
		l.loaded = map[addons.Chart]*loading{}
	}
	entry := l.loaded[source]
	if entry == nil {
		entry = &loading{}
		l.loaded[source] = entry
	}
	l.mu.Unlock()

	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.chart != nil {
		return entry.chart, nil
	}
	var err error
	if source.Path != "" {
		if entry.chart, err = fromPath(source); err != nil {
			return nil, fmt.Errorf("chart at %s: %w", source.Path, err)
		}
	} else if entry.chart, err = l.fromRepository(ctx, source); err != nil {
		return nil, fmt.Errorf("chart %s %s from %s: %w", source.Name, source.Version, withoutLogin(source.Repository), err)
	}
	return entry.chart, nil
}

func (l *Loader) fromRepository(ctx context.Context, source addons.Chart) (*Chart, error) {
	repository, err := url.Parse(strings.TrimSuffix(source.Repository, "/"))
	if err != nil || repository.Host == "" {
		return nil, errors.New("the repository is not a URL such as oci://ghcr.io/example/charts")
	}
	if source.Name == "" || source.Version == "" || strings.ContainsAny(source.Version, "*^~<>=|, ") {
		return nil, errors.New("give the chart's name and its exact version, so that the same file always installs the same thing")
	}
	cached := l.cachePath(source)
	if archive, err := os.ReadFile(cached); err == nil {
		if chart, err := fromArchive(source, archive); err == nil {
			return chart, nil
		} // else it is damaged, and is fetched again
	}
	archive, err := l.download(ctx, repository, source)
	if err != nil {
		return nil, err
	}
	chart, err := fromArchive(source, archive)
	if err != nil {
		return nil, err
	}
	if cached != "" {
		_ = atomicfile.Replace(cached, atomicfile.Bytes(archive)) // a read-only cache only costs a download
	}
	return chart, nil
}

// fromPath reads a chart's files once, so that what is installed is what was planned.
func fromPath(source addons.Chart) (*Chart, error) {
	read, err := loader.Load(source.Path)
	if err != nil {
		return nil, err
	}
	var files []*archive.BufferedFile
	for _, file := range read.Raw {
		files = append(files, &archive.BufferedFile{Name: file.Name, ModTime: file.ModTime, Data: file.Data})
	}
	return newChart(source, func() (*helmchart.Chart, error) { return loader.LoadFiles(files) })
}

func fromArchive(source addons.Chart, archive []byte) (*Chart, error) {
	return newChart(source, func() (*helmchart.Chart, error) { return loader.LoadArchive(bytes.NewReader(archive)) })
}

func newChart(source addons.Chart, open func() (*helmchart.Chart, error)) (*Chart, error) {
	pristine, err := open()
	if err != nil {
		return nil, err
	}
	if got := pristine.Metadata.Version; source.Version != "" && !sameVersion(got, source.Version) {
		return nil, fmt.Errorf("it is version %s, not %s", got, source.Version)
	}
	return &Chart{open: open, pristine: pristine, keys: sync.OnceValues(func() (*keyTree, error) { return keysOf(pristine) })}, nil
}

func sameVersion(a, b string) bool { return strings.TrimPrefix(a, "v") == strings.TrimPrefix(b, "v") }

func withoutLogin(repository string) string {
	scheme, rest, _ := strings.Cut(repository, "://")
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		return scheme + "://" + rest[at+1:]
	}
	return repository
}
