package chart_test

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/internal/chart"
)

const version = "1.2.0+build"

// repository serves the demo chart under /charts, by an index and as a registry.
type repository struct {
	*httptest.Server
	files    map[string]string
	password string
	requests atomic.Int32
}

func newRepository(t *testing.T, start func(http.Handler) *httptest.Server) *repository {
	archive := string(must(os.ReadFile(must(chartutil.Save(must(loader.Load("testdata/demo")), t.TempDir())))))
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(archive)))
	r := &repository{files: map[string]string{
		"/charts/index.yaml": fmt.Sprintf("entries: {demo: [{version: %s, digest: %q, urls: [demo.tgz]}, {version: 1.1.0, urls: [demo.tgz]}]}", version, digest),
		"/charts/demo.tgz":   archive,
		"/v2/charts/demo/manifests/1.2.0_build": fmt.Sprintf(
			`{"schemaVersion":2,"layers":[{"mediaType":"application/vnd.cncf.helm.chart.content.v1.tar+gzip","digest":"sha256:%s","size":%d}]}`, digest, len(archive)),
		"/v2/charts/demo/blobs/sha256:" + digest: archive,
	}}
	r.Server = start(r)
	t.Cleanup(r.Close)
	return r
}

func (r *repository) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.requests.Add(1)
	content, found := r.files[request.URL.Path]
	if _, password, _ := request.BasicAuth(); password != r.password {
		w.Header().Set("WWW-Authenticate", `Basic realm="charts"`)
		w.WriteHeader(http.StatusUnauthorized)
	} else if !found {
		w.WriteHeader(http.StatusNotFound)
	} else {
		w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		fmt.Fprint(w, content)
	}
}

func (r *repository) chart(scheme string) addons.Chart {
	return addons.Chart{Repository: scheme + "://" + r.Listener.Addr().String() + "/charts", Name: "demo", Version: version}
}

func TestAChartIsDownloadedOnceAndThenWorksOffline(t *testing.T) {
	for _, scheme := range []string{"https", "oci"} {
		t.Run(scheme, func(t *testing.T) {
			r, cache := newRepository(t, httptest.NewTLSServer), t.TempDir()
			r.password = "open"
			requests := func() int32 {
				l := &chart.Loader{CacheDir: cache, HTTPClient: r.Client(), Login: func(string) (string, string) { return "me", "open" }}
				if got := must(l.Load(t.Context(), r.chart(scheme))).Version(); got != version {
					t.Errorf("got version %s", got)
				}
				return r.requests.Swap(0)
			}
			if first, second := requests(), requests(); first == 0 || second != 0 {
				t.Errorf("%d requests, and then %d", first, second)
			}
			if err := os.Truncate(must(filepath.Glob(filepath.Join(cache, "*", "*.tgz")))[0], 100); err != nil {
				t.Fatal(err)
			}
			if first, second := requests(), requests(); first == 0 || second != 0 {
				t.Errorf("with a damaged cache: %d requests, and then %d", first, second)
			}
		})
	}
}

func TestARegistryOnThisMachineNeedsNoTLS(t *testing.T) {
	if _, err := (&chart.Loader{}).Load(t.Context(), newRepository(t, httptest.NewServer).chart("oci")); err != nil {
		t.Error(err)
	}
}

func TestAChartThatIsNotTheOneAskedForIsRefused(t *testing.T) {
	r := newRepository(t, httptest.NewServer)
	for _, c := range []struct{ scheme, name, version, want string }{
		{"http", "other", "", "no chart of that name"},
		{"http", "", "2.0.0", "its newest are 1.2.0+build, 1.1.0"},
		{"http", "", "1.1.0", "it is version 1.2.0+build, not 1.1.0"},
		{"http", "", "^1.0", "exact version"},
		{"oci", "", "2.0.0", "no such chart or version"},
		{"ftp", "", "", "must start with oci://"},
	} {
		source := r.chart(c.scheme)
		source.Name, source.Version = cmp.Or(c.name, source.Name), cmp.Or(c.version, source.Version)
		if _, err := (&chart.Loader{}).Load(t.Context(), source); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestADownloadThatWasAlteredIsRefusedAndNotCached(t *testing.T) {
	r, cache := newRepository(t, httptest.NewServer), t.TempDir()
	for path, content := range r.files {
		if strings.HasSuffix(path, ".tgz") || strings.Contains(path, "blobs") {
			r.files[path] = content[:len(content)-1] + "x"
		}
	}
	for _, scheme := range []string{"http", "oci"} {
		if _, err := (&chart.Loader{CacheDir: cache}).Load(t.Context(), r.chart(scheme)); !strings.Contains(fmt.Sprint(err), "digest") {
			t.Errorf("%s: got %v", scheme, err)
		}
	}
	if kept := must(os.ReadDir(cache)); len(kept) > 0 {
		t.Errorf("the cache holds %v", kept)
	}
}

func TestALoginStaysOutOfErrorsAndAwayFromOtherHosts(t *testing.T) {
	r, elsewhere := newRepository(t, httptest.NewServer), newRepository(t, httptest.NewServer)
	r.password = "marker"
	r.files["/charts/index.yaml"] = strings.ReplaceAll(r.files["/charts/index.yaml"], "demo.tgz", `"`+elsewhere.URL+`/charts/demo.tgz"`)
	source := r.chart("http")
	source.Repository = strings.Replace(source.Repository, "://", "://me:marker@", 1)
	if _, err := (&chart.Loader{}).Load(t.Context(), source); err != nil { // the other host refuses any password
		t.Error(err)
	}
	source.Repository += "/missing"
	if _, err := (&chart.Loader{}).Load(t.Context(), source); err == nil || strings.Contains(err.Error(), "marker") {
		t.Errorf("got %v", err)
	}
}
