package talos

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/wait"
)

const (
	defaultFactory  = "https://factory.talos.dev"
	factoryTimeout  = time.Minute
	factoryAttempts = 4
)

// Factory is a client of a Talos image factory. Its images are all for the
// nocloud platform on amd64. It is reached through [http.DefaultClient].
type Factory struct {
	url *url.URL
}

// NewFactory returns a client of the factory at a URL, or of Sidero Labs' own
// if that is empty.
func NewFactory(address string) (*Factory, error) {
	u, err := url.Parse(cmp.Or(address, defaultFactory))
	if err == nil && u.User != nil {
		return nil, fmt.Errorf("the image factory %s has credentials in its URL, which every host and node would see: leave them out", u.Host)
	}
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, fmt.Errorf("the image factory's address is not a URL such as %s", defaultFactory)
	}
	return &Factory{url: u}, nil
}

// ISOURL returns where the image's boot ISO is downloaded.
func (f *Factory) ISOURL(image Image) string {
	return f.url.JoinPath("image", image.Schematic, tag(image.Version), "nocloud-amd64.iso").String()
}

// InstallerImage returns the container image that installs, or upgrades to, an
// image. It is the nocloud one: after the factory's plain installer a node is
// bare metal, and no longer reads its [Nocloud] data.
func (f *Factory) InstallerImage(image Image) string {
	return fmt.Sprintf("%s/nocloud-installer/%s:%s", f.url.Host, image.Schematic, tag(image.Version))
}

// PlainHTTPRegistry returns the registry of a factory that has no TLS, or "".
func (f *Factory) PlainHTTPRegistry() string {
	if f.url.Scheme == "http" {
		return f.url.Host
	}
	return ""
}

// Register has the factory remember a schematic, and returns its ID. It is safe
// to repeat.
func (f *Factory) Register(ctx context.Context, schematic Schematic) (string, error) {
	var id string
	attempts := 0
	err := wait.For(ctx, factoryTimeout, "its answer", func(ctx context.Context) (err error) {
		var temporary bool
		id, temporary, err = f.post(ctx, schematic)
		if attempts++; !temporary || attempts == factoryAttempts {
			return wait.Final(err)
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("register a schematic at the image factory %s: %w", f.url, err)
	}
	return id, nil
}

func (f *Factory) post(ctx context.Context, schematic Schematic) (id string, temporary bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, f.url.JoinPath("schematics").String(), bytes.NewReader(schematic.marshal()))
	if err != nil {
		return "", false, err
	}
	request.Header.Set("Content-Type", "application/yaml")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", true, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err != nil {
		return "", true, err
	}
	if code := response.StatusCode; code != http.StatusCreated && code != http.StatusOK {
		reason, _, _ := strings.Cut(strings.TrimSpace(string(body)), "\n")
		return "", code >= http.StatusInternalServerError || code == http.StatusTooManyRequests, fmt.Errorf("%s: %.200s", response.Status, reason)
	}
	var reply struct {
		ID string `json:"id"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.ID == "" {
		return "", false, fmt.Errorf("its answer, of type %q, has no ID: check that the URL is a factory's", response.Header.Get("Content-Type"))
	}
	// Plans are made offline from our own ID, so the two must agree.
	if want := schematic.ID(); reply.ID != want {
		return "", false, fmt.Errorf("it names the schematic %s, where %s was expected", reply.ID, want)
	}
	return reply.ID, false, nil
}
