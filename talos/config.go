package talos

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// Config is one node's machine config. It holds the cluster's secrets, so
// printing or encoding it shows a placeholder; [Config.Bytes] gives the YAML.
// It never changes, and is safe for concurrent use.
type Config struct {
	// data is a function because fmt looks behind anything else, when it meets a
	// Config in an unexported field.
	data func() []byte
	// summary is read on demand, since most configs are only compared.
	summary   func() configSummary
	conflicts []Conflict
}

// KubernetesVersions holds a version for each part of Kubernetes. They differ
// in the course of an upgrade, which takes them in this order.
type KubernetesVersions struct {
	APIServer         string `json:"apiServer,omitempty"`
	ControllerManager string `json:"controllerManager,omitempty"`
	Scheduler         string `json:"scheduler,omitempty"`
	Proxy             string `json:"proxy,omitempty"`
	Kubelet           string `json:"kubelet,omitempty"`
}

// KubernetesAt returns every part of Kubernetes at one version.
func KubernetesAt(version string) KubernetesVersions {
	version = strings.TrimPrefix(version, "v")
	return KubernetesVersions{version, version, version, version, version}
}

// ParseConfig reads a machine config that was written elsewhere.
func ParseConfig(data []byte) (Config, error) {
	provider, err := documents.Load(data, newestMinor)
	if err != nil {
		return Config{}, fmt.Errorf("%w: %s", ErrInvalidConfig, withoutValues(err))
	}
	if provider.Machine() == nil {
		return Config{}, fmt.Errorf("%w: it has no machine section", ErrInvalidConfig)
	}
	return configOf(bytes.Clone(data)), nil
}

func configOf(data []byte) Config {
	return Config{
		data:    func() []byte { return data },
		summary: sync.OnceValue(func() configSummary { return summarize(data) }),
	}
}

// IsZero reports whether c holds no config.
func (c Config) IsZero() bool { return c.data == nil }

// Bytes returns the config as YAML, secrets included.
func (c Config) Bytes() []byte { return bytes.Clone(c.raw()) }

// ControlPlane reports whether the config is a control plane's.
func (c Config) ControlPlane() bool {
	kind := c.read().Machine.Type
	return kind == "controlplane" || kind == "init"
}

// InstallerImage returns the image that a node installs from. A node that was
// upgraded since may run another; see [Status.Image].
func (c Config) InstallerImage() string { return c.read().Machine.Install.Image }

// Kubernetes returns the versions that the config's images are tagged with,
// without a "v". A worker's config has only the kubelet's.
func (c Config) Kubernetes() KubernetesVersions {
	s := c.read()
	return KubernetesVersions{
		APIServer:         s.Cluster.APIServer.version(),
		ControllerManager: s.Cluster.ControllerManager.version(),
		Scheduler:         s.Cluster.Scheduler.version(),
		Proxy:             s.Cluster.Proxy.version(),
		Kubelet:           s.Machine.Kubelet.version(),
	}
}

// ProxyImage returns the image of kube-proxy, or "" if the config has none or turns it off.
func (c Config) ProxyImage() string {
	if proxy := c.read().Cluster.Proxy; !proxy.Disabled {
		return proxy.Image
	}
	return ""
}

// Images returns the Kubernetes images that the config runs, for [Client.Pull].
func (c Config) Images() []string {
	s := c.read()
	var images []string
	for _, part := range []component{s.Cluster.APIServer, s.Cluster.ControllerManager, s.Cluster.Scheduler, s.Cluster.Proxy, s.Machine.Kubelet} {
		if part.Image != "" && !part.Disabled {
			images = append(images, part.Image)
		}
	}
	return slices.Clip(images)
}

// Labels returns those that the config puts on its Node.
func (c Config) Labels() map[string]string { return maps.Clone(c.read().Machine.NodeLabels) }

// CNI returns the pod network that Talos installs: "flannel", "custom" or "none".
func (c Config) CNI() string { return cmp.Or(c.read().Cluster.Network.CNI.Name, constants.FlannelCNI) }

// ExternalCloudProvider reports whether Nodes wait for a cloud controller.
func (c Config) ExternalCloudProvider() bool { return c.read().Cluster.ExternalCloudProvider.Enabled }

// PodNameservers returns where CoreDNS sends what it cannot answer: nowhere but to its
// node's resolver, or else directly to these servers, or to those of DHCP if there are none.
// A pod learns that as it starts.
func (c Config) PodNameservers() (servers []string, direct bool) {
	machine := c.read().Machine
	for _, server := range c.read().Nameservers {
		servers = append(servers, server.Address)
	}
	if hostDNS := machine.Features.HostDNS; hostDNS.Enabled && hostDNS.Forward {
		return nil, false
	}
	return append(servers, machine.Network.Nameservers...), true
}

// ExtraKernelArgs returns machine.install.extraKernelArgs.
func (c Config) ExtraKernelArgs() []string {
	return slices.Clone(c.read().Machine.Install.ExtraKernelArgs)
}

// MarshalText returns a placeholder.
func (c Config) MarshalText() ([]byte, error) { return fmt.Append(nil, c), nil }

// Format prints a placeholder, whatever the verb.
func (c Config) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "(machine config of %d bytes)", len(c.raw()))
}

func (c Config) raw() []byte {
	if c.IsZero() {
		return nil
	}
	return c.data()
}

func (c Config) read() configSummary {
	if c.IsZero() {
		return configSummary{}
	}
	return c.summary()
}

// configSummary is the part of a config that Config's methods report. It is
// read without machinery, which refuses what a newer Talos has added.
type configSummary struct {
	Machine struct {
		Type    string
		Install struct {
			Image           string
			ExtraKernelArgs []string `yaml:"extraKernelArgs"`
		}
		Kubelet    component
		NodeLabels map[string]string `yaml:"nodeLabels"`
		Network    struct{ Nameservers []string }
		Features   struct {
			HostDNS struct {
				Enabled bool
				Forward bool `yaml:"forwardKubeDNSToHost"`
			} `yaml:"hostDNS"`
		}
	}
	Cluster struct {
		APIServer             component `yaml:"apiServer"`
		ControllerManager     component `yaml:"controllerManager"`
		Scheduler             component
		Proxy                 component
		Network               struct{ CNI struct{ Name string } }
		ExternalCloudProvider struct{ Enabled bool } `yaml:"externalCloudProvider"`
	}
	// Nameservers are those of a ResolverConfig.
	Nameservers []struct{ Address string }
}

type component struct {
	Image    string
	Disabled bool
}

func (c component) version() string {
	name, _, _ := strings.Cut(c.Image, "@")
	at := strings.LastIndex(name, ":v")
	if at < 0 {
		return ""
	}
	version := name[at+len(":v"):]
	// These name a build of the kubelet image, and would read as a pre-release.
	return strings.TrimSuffix(strings.TrimSuffix(version, "-slim"), "-fat")
}

func summarize(data []byte) (s configSummary) {
	roots, _ := documents.Split(data) // what cannot be read has nothing to report
	for _, root := range roots {
		if kind, _ := documents.Name(root); kind == "" || kind == "ResolverConfig" {
			_ = root.Decode(&s)
		}
	}
	return s
}
