package talos

import (
	"fmt"
	"strings"

	"github.com/blang/semver/v4"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/compatibility"
	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// The minor versions of Talos 1 that this package writes configs for.
const (
	oldestMinor = 11
	newestMinor = 14
)

// Machinery does not know Talos 1.14. That reads the configs of 1.13, and runs these versions of Kubernetes 1.
const oldestKubernetesOn14, newestKubernetesOn14 = 32, 37

// VersionError is a version, a pair of versions or an upgrade that is not
// supported.
type VersionError struct {
	// Product is "Talos" or "Kubernetes": the one whose version must change.
	Product string
	// Version is the version that was asked for.
	Version string
	// Reason says what is wrong, and what would work.
	Reason string
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("%s %s %s", e.Product, e.Version, e.Reason)
}

// CheckVersions reports whether this package supports a Talos version, and
// whether that Talos supports a Kubernetes version. As everywhere in this
// package, a version may have a leading "v" or not.
func CheckVersions(talosVersion, kubernetesVersion string) error {
	talos, err := parseSupported(talosVersion)
	if err != nil {
		return err
	}
	kubernetes, err := parseVersion("Kubernetes", kubernetesVersion)
	if err != nil {
		return err
	}
	if runs(talos, kubernetes) {
		return nil
	}
	var minors []uint64
	for minor := range uint64(100) {
		if runs(talos, semver.Version{Major: 1, Minor: minor}) {
			minors = append(minors, minor)
		}
	}
	return &VersionError{"Kubernetes", kubernetesVersion, fmt.Sprintf(
		"does not run on Talos %s, which supports 1.%d to 1.%d", talosVersion, minors[0], minors[len(minors)-1])}
}

// CheckUpgrade reports whether a node may go from one Talos version straight to
// another. It may move within a minor version either way, or up to the next.
func CheckUpgrade(from, to string) error {
	running, err := parseVersion("Talos", from)
	if err != nil {
		return err
	}
	target, err := parseSupported(to)
	if err != nil {
		return err
	}
	// The installer lets a node skip a minor version, but only adjacent ones
	// are tested upstream.
	if err := checkStep("Talos", running, target, from, to); err != nil || target.Minor > documents.MachineryMinor {
		return err
	}
	if err := compatible(target).UpgradeableFrom(compatible(running)); err != nil {
		return &VersionError{"Talos", to, "is refused by its installer: " + err.Error()}
	}
	return nil
}

// CheckKubernetesUpgrade reports whether a cluster may go from one Kubernetes
// version straight to another. It may move within a minor version either way,
// or up to the next.
func CheckKubernetesUpgrade(from, to string) error {
	running, err := parseVersion("Kubernetes", from)
	if err != nil {
		return err
	}
	target, err := parseVersion("Kubernetes", to)
	if err != nil {
		return err
	}
	return checkStep("Kubernetes", running, target, from, to)
}

func checkStep(product string, running, target semver.Version, from, to string) error {
	switch {
	case target.Major != running.Major:
		return &VersionError{product, to, "is of another major version than " + from}
	case target.Minor < running.Minor:
		return &VersionError{product, to, fmt.Sprintf(
			"is a downgrade from %s, which etcd's data may not survive: stay on %d.%d or later", from, running.Major, running.Minor)}
	case target.Minor > running.Minor+1:
		return &VersionError{product, to, fmt.Sprintf(
			"is more than one minor version after %s: upgrade to %d.%d first", from, running.Major, running.Minor+1)}
	}
	return nil
}

func parseVersion(product, version string) (semver.Version, error) {
	parsed, err := semver.Parse(strings.TrimPrefix(version, "v"))
	if err != nil {
		return parsed, &VersionError{product, fmt.Sprintf("%q", version), "is not a version with three numbers, such as 1.2.3"}
	}
	return parsed, nil
}

func parseSupported(talosVersion string) (semver.Version, error) {
	version, err := parseVersion("Talos", talosVersion)
	if err == nil && (version.Major != 1 || version.Minor < oldestMinor || version.Minor > newestMinor) {
		err = &VersionError{"Talos", talosVersion, fmt.Sprintf("is not supported: use 1.%d to 1.%d", oldestMinor, newestMinor)}
	}
	return version, err
}

func runs(talos, kubernetes semver.Version) bool {
	if talos.Minor > documents.MachineryMinor {
		return kubernetes.Major == 1 && kubernetes.Minor >= oldestKubernetesOn14 && kubernetes.Minor <= newestKubernetesOn14
	}
	version, err := compatibility.ParseKubernetesVersion(kubernetes.String())
	return err == nil && version.SupportedWith(compatible(talos)) == nil
}

func compatible(talos semver.Version) *compatibility.TalosVersion {
	// A version that was parsed once parses again.
	version, _ := compatibility.ParseTalosVersion(&machineapi.VersionInfo{Tag: talos.String()})
	return version
}

func contractOf(talos semver.Version) *config.VersionContract {
	return &config.VersionContract{Major: int(talos.Major), Minor: min(int(talos.Minor), documents.MachineryMinor)}
}

// tag returns a version as images are tagged with it.
func tag(version string) string {
	return "v" + strings.TrimPrefix(version, "v")
}
