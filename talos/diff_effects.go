package talos

import (
	"regexp"
	"slices"
	"strings"
)

func within(path, section string) bool {
	rest, ok := strings.CutPrefix(path, section)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

func (d ConfigDiff) touches(sections ...string) bool {
	return slices.ContainsFunc(d.Changes, func(c FieldChange) bool {
		return slices.ContainsFunc(sections, func(section string) bool { return within(c.Path, section) })
	})
}

const (
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
)

// podsOf says which static pods a setting concerns; the first section that holds it counts.
var podsOf = []struct {
	section string
	pods    []string
}{
	// All three pods are given the version of the secrets that Talos makes for them.
	{"cluster.apiServer.certSANs", []string{apiServer, controllerManager, scheduler}},
	{"cluster.apiServer", []string{apiServer}},
	{"cluster.controllerManager", []string{controllerManager}},
	{"cluster.scheduler", []string{scheduler}},
	{PathPodSubnets, []string{controllerManager}},
	{"cluster.externalCloudProvider.enabled", []string{apiServer, controllerManager}},
	{"cluster.externalCloudProvider", nil}, {"cluster.network.cni", nil}, {"cluster.proxy", nil}, {"cluster.coreDNS", nil},
	{"cluster.inlineManifests", nil}, {"cluster.extraManifests", nil}, {"cluster.extraManifestHeaders", nil},
	{"cluster.discovery", nil}, {"cluster.etcd", nil}, {"cluster.adminKubeconfig", nil}, {"cluster.allowSchedulingOnControlPlanes", nil},
	{"cluster", []string{apiServer, controllerManager, scheduler}},
}

// controlPlaneDocument matches the documents of Talos 1.14 that may concern any of the pods.
var controlPlaneDocument = regexp.MustCompile(`^Kube(A|Cluster|Controller|Etcd|Network|Scheduler|ServiceAccount)`)

// Restarts reports whether a control plane that takes the changes may replace one
// of its static pods: kube-apiserver, kube-controller-manager or kube-scheduler.
func (d ConfigDiff) Restarts(pod string) bool {
	return slices.ContainsFunc(d.Changes, func(c FieldChange) bool {
		for _, setting := range podsOf {
			if within(c.Path, setting.section) {
				return slices.Contains(setting.pods, pod)
			}
		}
		return controlPlaneDocument.MatchString(c.Path)
	})
}

// MayCutOff reports whether the changes touch the network or the kubelet. A
// node that they break goes on looking healthy for a while.
func (d ConfigDiff) MayCutOff() bool {
	return slices.ContainsFunc(d.Changes, func(c FieldChange) bool {
		if !within(c.Path, "machine") {
			return !within(c.Path, "cluster") // a document of its own, as most network settings are
		}
		return within(c.Path, "machine.network") ||
			within(c.Path, "machine.kubelet") && !within(c.Path, "machine.kubelet.extraConfig.registerWithTaints")
	})
}

// ChangesManifests reports whether a control plane that takes the changes may give other [Client.Manifests].
func (d ConfigDiff) ChangesManifests() bool {
	return d.touches("cluster.network", "cluster.proxy", "cluster.coreDNS", "cluster.controlPlane", "machine.features.kubePrism",
		"KubeCoreDNSConfig", "KubeFlannelCNIConfig", "KubeProxyConfig", "KubeNetworkConfig", "KubePrismConfig", "KubeClusterConfig")
}

// ChangesRegistries reports whether the changes concern where or how a node pulls its images.
func (d ConfigDiff) ChangesRegistries() bool {
	return d.touches("machine.registries", "RegistryMirrorConfig", "RegistryAuthConfig", "RegistryTLSConfig", "TrustedRootsConfig")
}

// NeedsInstall reports whether some changes count only once Talos is installed
// again, as [Client.Upgrade] does with any image. imageArgs says that the image has kernel arguments.
func (d ConfigDiff) NeedsInstall(imageArgs bool) bool {
	return d.touches("machine.install.extraKernelArgs", "machine.install.legacyBIOSSupport") || imageArgs && d.touches("machine.install.grubUseUKICmdline")
}

// NeedsBlankDisk reports whether some changes count only as a system partition is first made.
func (d ConfigDiff) NeedsBlankDisk() bool {
	return slices.ContainsFunc(d.Changes, func(c FieldChange) bool {
		return within(c.Path, "machine.systemDiskEncryption") || within(c.Path, "VolumeConfig") && strings.Contains(c.Path, "].provisioning")
	})
}

// liveFields are the parts of the machine section that a running node takes at
// once. The list is that of CanApplyImmediate, the same in Talos 1.11 to 1.13.
var liveFields = []string{
	"ca", "acceptedCAs", "time", "certSANs", "install", "network", "sysfs", "sysctls", "logging",
	"controlPlane", "kubelet", "kernel", "registries", "pods", "seccompProfiles",
	"nodeAnnotations", "nodeLabels", "nodeTaints",
	"features.kubernetesTalosAPIAccess", "features.kubePrism", "features.hostDNS",
	"features.imageCache", "features.nodeAddressSortAlgorithm",
}

// readAtBoot matches what Talos takes at once, and what reads it only as it starts:
// etcd, the container runtime's credentials, and the services' environment.
var readAtBoot = regexp.MustCompile(`^(version$|persist$|cluster\.etcd\b|machine\.registries\.config\b.*\.auth\b|RegistryAuthConfig\b|EnvironmentConfig\b)`)

func needsReboot(path string) bool {
	isLive := func(live string) bool { return within(path, "machine."+live) }
	return readAtBoot.MatchString(path) || within(path, "machine") && !slices.ContainsFunc(liveFields, isLive)
}
