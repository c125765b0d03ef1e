package chart

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"go.yaml.in/yaml/v3"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/kubepve/kubepve/cluster/addons"
)

const (
	maxDownload     = 64 << 20
	downloadTimeout = 2 * time.Minute
	chartLayer      = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
)

// download does not use Helm's own clients, which read the environment and the
// user's home directory, and take no context.
func (l *Loader) download(ctx context.Context, repository *url.URL, source addons.Chart) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	d := downloader{client: cmp.Or(l.HTTPClient, http.DefaultClient), repository: repository}
	if repository.User != nil {
		d.username = repository.User.Username()
		d.password, _ = repository.User.Password()
		repository.User = nil
	} else if l.Login != nil {
		d.username, d.password = l.Login(repository.Host)
	}
	switch repository.Scheme {
	case "https", "http":
		return d.fromIndex(ctx, source)
	case "oci":
		archive, err := d.fromRegistry(ctx, source, false)
		if errors.Is(err, http.ErrSchemeMismatch) && isLoopback(repository.Hostname()) {
			return d.fromRegistry(ctx, source, true)
		}
		return archive, err
	}
	return nil, errors.New("the repository must start with oci://, https:// or http://")
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && address.IsLoopback())
}

type downloader struct {
	client             *http.Client
	repository         *url.URL
	username, password string
}

func (d downloader) fromIndex(ctx context.Context, source addons.Chart) ([]byte, error) {
	location := d.repository.JoinPath("index.yaml")
	data, err := d.get(ctx, location)
	if err != nil {
		return nil, err
	}
	var index struct {
		Entries map[string][]struct {
			Version, Digest string
			URLs            []string
		}
	}
	if err := yaml.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("%s is not the index of a chart repository", location)
	}
	var versions []string
	for _, entry := range index.Entries[source.Name] {
		versions = append(versions, entry.Version)
		if !sameVersion(entry.Version, source.Version) || len(entry.URLs) == 0 {
			continue
		}
		if location, err = location.Parse(entry.URLs[0]); err != nil {
			return nil, fmt.Errorf("the repository's index: %w", err)
		}
		archive, err := d.get(ctx, location)
		if err != nil {
			return nil, err
		}
		if sum := sha256.Sum256(archive); entry.Digest != "" && hex.EncodeToString(sum[:]) != strings.TrimPrefix(entry.Digest, "sha256:") {
			return nil, fmt.Errorf("%s does not match the digest in the repository's index", location.Redacted())
		}
		return archive, nil
	}
	if len(versions) == 0 {
		return nil, errors.New("the repository has no chart of that name")
	}
	return nil, fmt.Errorf("the repository has no such version; its newest are %s", strings.Join(versions[:min(len(versions), 5)], ", "))
}

func (d downloader) get(ctx context.Context, location *url.URL) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return nil, err
	}
	// An index may point anywhere; the login is for the repository alone.
	if d.username != "" && location.Scheme == d.repository.Scheme && location.Host == d.repository.Host {
		request.SetBasicAuth(d.username, d.password)
	}
	response, err := d.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", location.Redacted(), response.Status)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxDownload+1))
	if len(data) > maxDownload {
		return nil, fmt.Errorf("%s is larger than %d MiB", location.Redacted(), maxDownload>>20)
	}
	return data, err
}

func (d downloader) fromRegistry(ctx context.Context, source addons.Chart, plainHTTP bool) ([]byte, error) {
	repository, err := remote.NewRepository(d.repository.Host + d.repository.Path + "/" + source.Name)
	if err != nil {
		return nil, err
	}
	repository.PlainHTTP = plainHTTP
	repository.Client = &auth.Client{
		Client: d.client, Cache: auth.NewCache(),
		Credential: auth.StaticCredential(d.repository.Host, auth.Credential{Username: d.username, Password: d.password}),
	}
	// A tag cannot hold a plus sign, so Helm writes an underscore.
	descriptor, body, err := repository.FetchReference(ctx, strings.ReplaceAll(source.Version, "+", "_"))
	if errors.Is(err, errdef.ErrNotFound) {
		return nil, errors.New("the registry has no such chart or version")
	}
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var manifest ocispec.Manifest
	if err := json.NewDecoder(io.LimitReader(body, min(descriptor.Size, maxDownload))).Decode(&manifest); err != nil {
		return nil, fmt.Errorf("the registry's manifest: %w", err)
	}
	for _, layer := range manifest.Layers {
		if layer.MediaType == chartLayer && layer.Size <= maxDownload {
			return content.FetchAll(ctx, repository, layer) // checks the digest
		}
	}
	return nil, fmt.Errorf("the registry holds no Helm chart of at most %d MiB under that name", maxDownload>>20)
}
