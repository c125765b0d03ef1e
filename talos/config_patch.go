package talos

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

func (p Patch) applyTo(cfg config.Provider, contract *config.VersionContract) (config.Provider, error) {
	// Machinery takes this for no change, and all that the patch held would go.
	if roots, err := splitDocuments(p.YAML); err == nil && !slices.ContainsFunc(roots, func(root *yaml.Node) bool { return root.Tag != "!!null" }) {
		return nil, errors.New("it is empty: fill it or take it off the list")
	}
	loaded, err := configpatcher.LoadPatch(p.YAML)
	if err != nil {
		return nil, errors.New(withoutValues(err))
	}
	var patched config.Provider
	if merge, ok := loaded.(configpatcher.StrategicMergePatch); ok {
		if err := checkKinds(merge, cfg, contract); err != nil {
			return nil, err
		}
		patched, err = configpatcher.StrategicMerge(cfg, merge)
	} else {
		patched, err = patchMainDocument(cfg, loaded)
	}
	if err != nil {
		return nil, errors.New(withoutValues(err))
	}
	return patched, checkIdentity(cfg, patched)
}

// patchMainDocument applies a JSON Patch. Machinery refuses one on a config of
// several documents, which since Talos 1.12 is every config.
func patchMainDocument(cfg config.Provider, patch configpatcher.Patch) (config.Provider, error) {
	main := container.NewV1Alpha1(cfg.RawV1Alpha1())
	output, err := configpatcher.Apply(configpatcher.WithConfig(main), []configpatcher.Patch{patch})
	if err != nil {
		return nil, err
	}
	patched, err := output.Config()
	if err != nil {
		return nil, err
	}
	// Documents lists the main one first.
	return container.New(append(patched.Documents(), cfg.Documents()[1:]...)...)
}

func checkKinds(patch configpatcher.StrategicMergePatch, cfg config.Provider, contract *config.VersionContract) error {
	present := map[string]bool{}
	for _, document := range cfg.Documents() {
		present[documentName(document)] = true
	}
	for _, document := range patch.Documents() {
		if first := documents.FirstMinor(document.Kind()); first > contract.Minor {
			return fmt.Errorf("%s needs Talos 1.%d or later, and this config is for %s", document.Kind(), first, contract)
		}
		// Machinery would add the deletion to the config as a document.
		if _, deletes := document.(configloader.Selector); deletes && !present[documentName(document)] {
			return fmt.Errorf("it deletes from %s, which this config does not have", documentName(document))
		}
	}
	return nil
}

func documentName(document interface{ Kind() string }) string {
	if named, ok := document.(interface{ Name() string }); ok && named.Name() != "" {
		return document.Kind() + "/" + named.Name()
	}
	return document.Kind()
}

// checkIdentity refuses a patch that would make the node another: one that
// these secrets cannot reach, or that its VM's name no longer finds.
func checkIdentity(before, after config.Provider) error {
	if main := after.RawV1Alpha1(); main == nil || main.MachineConfig == nil || main.ClusterConfig == nil {
		return errors.New("it removes the machine or cluster section")
	}
	ca := after.Machine().Security().IssuingCA()
	switch {
	case after.Machine().Type() != before.Machine().Type():
		return errors.New("it changes machine.type: set the node's role instead")
	case ca == nil || !bytes.Equal(ca.Crt, before.Machine().Security().IssuingCA().Crt):
		return errors.New("it changes machine.ca, which would lock these secrets out of the node")
	case !slices.Equal(hostnames(before), hostnames(after)):
		return errors.New("it sets or removes the hostname, which is the node's name already: leave it out")
	}
	return nil
}

// hostnames returns what the main document and a HostnameConfig each say.
func hostnames(cfg config.Provider) []string {
	names := []string{cfg.RawV1Alpha1().Hostname()}
	for _, document := range cfg.Documents()[1:] {
		if named, ok := document.(interface{ Hostname() string }); ok {
			names = append(names, named.Hostname())
		}
	}
	return names
}

// installMode validates as a machine that is about to install. A nocloud node
// skips those checks, and then fails in the installer with nobody to tell.
type installMode struct{}

func (installMode) String() string        { return "metal" }
func (installMode) RequiresInstall() bool { return true }
func (installMode) InContainer() bool     { return false }

func validate(cfg config.Provider, o *ConfigOptions) error {
	var errs []error
	if _, err := cfg.Validate(installMode{}, validation.WithLocal()); err != nil {
		for _, problem := range problems(err) {
			if strings.Contains(problem, "grubUseUKICmdline") {
				problem += " (kernel arguments belong in the image's schematic)"
			}
			errs = append(errs, errors.New(problem))
		}
	}
	if !o.ControlPlane {
		for _, key := range slices.Sorted(maps.Keys(cfg.Machine().NodeLabels())) {
			if !WorkerMaySetLabel(key) {
				errs = append(errs, fmt.Errorf("a worker may not give itself the label %s: set it through the Kubernetes API", key))
			}
		}
	}
	return errors.Join(errs...)
}
