// Package charts is a Helm repository of small stand-ins for the four add-on
// charts. Each reads its values under the real chart's keys, and makes
// workloads with the real names, images and default tolerations.
package charts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"sync"
)

//go:embed all:files
var files embed.FS

type release struct{ chart, version, appVersion string }

// releases are two of each chart, newest first, so that upgrades can be tried, and a driver that lacks newer settings.
var releases = []release{
	{"cilium", "1.20.0", "1.20.0"},
	{"cilium", "1.19.6", "1.19.6"},
	{"proxmox-cloud-controller-manager", "0.2.28", "v0.13.1"},
	{"proxmox-cloud-controller-manager", "0.2.27", "v0.13.0"},
	{"proxmox-csi-plugin", "0.5.9", "v0.19.1"},
	{"proxmox-csi-plugin", "0.5.8", "v0.19.0"},
	{"proxmox-csi-plugin", "0.2.13", "v0.8.2"},
	{"talos-cloud-controller-manager", "0.5.4", "v1.12.0"},
	{"talos-cloud-controller-manager", "0.5.3", "v1.11.0"},
}

// Handler serves /index.yaml and /CHART-VERSION.tgz.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served, err := repository()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else if data, ok := served[r.URL.Path]; ok {
			_, _ = w.Write(data)
		} else {
			http.NotFound(w, r)
		}
	})
}

var repository = sync.OnceValues(func() (map[string][]byte, error) {
	served := map[string][]byte{}
	index := []byte("apiVersion: v1\nentries:\n")
	for i, r := range releases {
		archive, err := r.archive()
		if err != nil {
			return nil, fmt.Errorf("packing %s: %w", r.chart, err)
		}
		name := r.chart + "-" + r.version + ".tgz"
		served["/"+name] = archive
		if i == 0 || releases[i-1].chart != r.chart {
			index = fmt.Appendf(index, "  %s:\n", r.chart)
		}
		index = fmt.Appendf(index, "    - {apiVersion: v2, name: %s, version: %s, appVersion: %s, digest: \"%x\", urls: [%s]}\n",
			r.chart, r.version, r.appVersion, sha256.Sum256(archive), name)
	}
	served["/index.yaml"] = index
	return served, nil
})

func (r release) archive() ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	add := func(name string, data []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: r.chart + "/" + name, Mode: 0o644, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}
	copyFile := func(name, source string) error {
		data, err := files.ReadFile(source)
		return errors.Join(err, add(name, data))
	}
	root := "files/" + r.chart
	err := errors.Join(
		add("Chart.yaml", fmt.Appendf(nil, "apiVersion: v2\nname: %s\nversion: %s\nappVersion: %s\n", r.chart, r.version, r.appVersion)),
		copyFile("templates/_helpers.tpl", "files/_helpers.tpl"),
		fs.WalkDir(files, root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			return copyFile(path[len(root)+1:], path)
		}),
		archive.Close(),
		zipped.Close(),
	)
	return packed.Bytes(), err
}
