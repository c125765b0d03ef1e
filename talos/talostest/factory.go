package talostest

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/blang/semver/v4"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/compatibility"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// Factory is a Talos image factory, as an [http.Handler]. It takes schematics at
// POST /schematics, and serves /image/ID/VERSION/nocloud-amd64.iso and its metal
// twin for those that it was given. An ISO is a few hundred bytes that tell a
// [Machine] what it is booting.
type Factory struct {
	mux *http.ServeMux

	mu         sync.Mutex
	schematics map[string]schematic
}

type schematic struct {
	Customization struct {
		ExtraKernelArgs  []string `yaml:"extraKernelArgs,omitempty"`
		SystemExtensions struct {
			OfficialExtensions []string `yaml:"officialExtensions,omitempty"`
		} `yaml:"systemExtensions,omitempty"`
	} `yaml:"customization"`
}

// image is one build of Talos.
type image struct {
	Version, Platform, Schematic string
	Extensions, KernelArgs       []string
}

// NewFactory returns a factory that knows only the empty schematic.
func NewFactory() *Factory {
	f := &Factory{mux: http.NewServeMux(), schematics: map[string]schematic{}}
	f.register(schematic{})
	f.mux.HandleFunc("POST /schematics", f.postSchematic)
	f.mux.HandleFunc("GET /image/{schematic}/{version}/{file}", f.getImage)
	return f
}

func (f *Factory) ServeHTTP(w http.ResponseWriter, r *http.Request) { f.mux.ServeHTTP(w, r) }

// ISO registers the schematic that has some extensions, and returns its nocloud
// ISO for a version such as "v1.13.9".
func (f *Factory) ISO(version string, extensions ...string) []byte {
	var s schematic
	s.Customization.SystemExtensions.OfficialExtensions = slices.Clone(extensions)
	return image{"v" + strings.TrimPrefix(version, "v"), "nocloud", f.register(s), extensions, nil}.iso()
}

func (f *Factory) register(s schematic) string {
	canonical, _ := yaml.Marshal(s) // Lists of strings always encode.
	sum := sha256.Sum256(canonical)
	id := hex.EncodeToString(sum[:])
	f.mu.Lock()
	defer f.mu.Unlock()
	f.schematics[id] = s
	return id
}

// text returns a schematic as the factory writes it into its images.
func (f *Factory) text(id string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	text, _ := yaml.Marshal(f.schematics[id]) // Lists of strings always encode.
	return string(text)
}

func (f *Factory) postSchematic(w http.ResponseWriter, r *http.Request) {
	var s schematic
	decoder := yaml.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20))
	decoder.KnownFields(true)
	if err := decoder.Decode(&s); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"id":%q}`, f.register(s))
}

func (f *Factory) getImage(w http.ResponseWriter, r *http.Request) {
	platform, isISO := strings.CutSuffix(r.PathValue("file"), "-amd64.iso")
	if !isISO || platform != "nocloud" && platform != "metal" {
		http.Error(w, "invalid profile: "+r.PathValue("file"), http.StatusBadRequest)
		return
	}
	built, code, err := f.build(r.PathValue("schematic"), r.PathValue("version"), platform)
	if err != nil {
		http.Error(w, err.Error(), code)
		return
	}
	http.ServeContent(w, r, r.PathValue("file"), time.Time{}, bytes.NewReader(built.iso()))
}

// build returns an image, or an HTTP status and why there is none.
func (f *Factory) build(id, version, platform string) (image, int, error) {
	f.mu.Lock()
	s, ok := f.schematics[id]
	f.mu.Unlock()
	if !ok {
		return image{}, http.StatusNotFound, fmt.Errorf("schematic ID %q not found", id)
	}
	version = strings.TrimPrefix(version, "v")
	if _, err := semver.Parse(version); err != nil {
		return image{}, http.StatusBadRequest, fmt.Errorf("error parsing version: %w", err)
	}
	// A schematic is not checked until something is built from it.
	extensions := s.Customization.SystemExtensions.OfficialExtensions
	for _, extension := range extensions {
		if !strings.HasPrefix(extension, "siderolabs/") {
			return image{}, http.StatusBadRequest, fmt.Errorf("official extension %q is not available for Talos version v%s", extension, version)
		}
	}
	return image{"v" + version, platform, id, extensions, s.Customization.ExtraKernelArgs}, http.StatusOK, nil
}

var (
	factoryInstaller = regexp.MustCompile(`^[^/]+/(nocloud-|metal-|)installer/([0-9a-f]{64}):(.+)$`)
	plainInstaller   = regexp.MustCompile(`/siderolabs/installer:(v1\.\d+\.\d+.*)$`)
)

// installer is what pulling an installer image gives, whatever its registry.
func (f *Factory) installer(reference string) (image, error) {
	if match := plainInstaller.FindStringSubmatch(reference); match != nil {
		return image{Version: match[1], Platform: "metal"}, nil
	}
	match := factoryInstaller.FindStringSubmatch(reference)
	if match == nil {
		return image{}, fmt.Errorf("failed to pull image %q: not found", reference)
	}
	platform := "metal"
	if match[1] == "nocloud-" {
		platform = "nocloud"
	}
	built, _, err := f.build(match[2], match[3], platform)
	if err != nil {
		return image{}, fmt.Errorf("failed to pull image %q: %w", reference, err)
	}
	return built, nil
}

const isoHeader = "talostest boot image\n"

func (i image) iso() []byte {
	data, _ := json.Marshal(i) // Strings always encode.
	return append([]byte(isoHeader), data...)
}

func parseISO(iso []byte) (i image, ok bool) {
	data, ok := bytes.CutPrefix(iso, []byte(isoHeader))
	ok = ok && json.Unmarshal(data, &i) == nil
	return i, ok
}

func (i image) minor() int {
	version, _ := semver.ParseTolerant(i.Version)
	return int(version.Minor)
}

func (i image) talosVersion() (*compatibility.TalosVersion, error) {
	return compatibility.ParseTalosVersion(&machineapi.VersionInfo{Tag: i.Version})
}

// runs is Talos's check of a Kubernetes version.
func (i image) runs(kubernetes *compatibility.KubernetesVersion) error {
	if i.minor() > documents.MachineryMinor {
		if version, _ := semver.ParseTolerant(kubernetes.String()); version.Minor < 32 || version.Minor > 37 {
			return fmt.Errorf("version of Kubernetes %s is not supported with Talos %s", kubernetes, i.Version)
		}
		return nil
	}
	talos, err := i.talosVersion()
	if err != nil {
		return err
	}
	return kubernetes.SupportedWith(talos)
}

// replaces is an installer's check of the Talos that runs it.
func (i image) replaces(host image) error {
	if i.minor() > documents.MachineryMinor {
		if host.minor() < 12 {
			return fmt.Errorf("host version %s is too old to upgrade to Talos %s", host.Version, i.Version)
		}
		return nil
	}
	target, err := i.talosVersion()
	if err != nil {
		return err
	}
	running, err := host.talosVersion()
	if err != nil {
		return err
	}
	return target.UpgradeableFrom(running)
}

// installer pulls an installer image, over TLS unless the config has a mirror that says otherwise.
func (b *boot) installer(reference string) (image, error) {
	registry, _, _ := strings.Cut(reference, "/")
	cfg := read(b.lab, func() config.Provider { return b.config })
	mirrors := cfg.RegistryMirrorConfigs()
	if registry == b.lab.plainRegistry && mirrors[registry] == nil && mirrors["*"] == nil {
		return image{}, fmt.Errorf("failed to pull image %q: http: server gave HTTP response to HTTPS client", reference)
	}
	built, err := b.lab.factory.installer(reference)
	// The installer keeps the image's own kernel arguments only if the config says so.
	if !cfg.Machine().Install().GrubUseUKICmdline() {
		built.KernelArgs = cfg.Machine().Install().ExtraKernelArgs()
	}
	return built, err
}
