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
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

func (p Patch) applyTo(cfg config.Provider, contract *config.VersionContract) (config.Provider, error) {
	patched, err := p.applyDocuments(cfg, contract)
	if err != nil {
		return nil, errors.New(withoutValues(err))
	}
	return patched, checkIdentity(cfg, patched)
}

func (p Patch) applyDocuments(cfg config.Provider, contract *config.VersionContract) (config.Provider, error) {
	roots, err := patchDocuments(p.YAML)
	if err != nil {
		return nil, err
	}
	isList := func(root *yaml.Node) bool { return root.Kind == yaml.SequenceNode }
	if !slices.ContainsFunc(roots, isList) {
		// As it was written, so that errors have the file's own lines.
		return applyMergePatch(cfg, p.YAML, contract)
	}
	// Machinery would read only the first document of a JSON Patch.
	for _, root := range roots {
		var text []byte
		if isList(root) {
			cfg, err = applyJSONPatch(cfg, root)
		} else if text, err = yaml.Marshal(root); err == nil {
			cfg, err = applyMergePatch(cfg, text, contract)
		}
		if err != nil {
			return nil, fmt.Errorf("the document at line %d: %w", root.Line, err)
		}
		if cfg.RawV1Alpha1() == nil {
			break // checkIdentity says so
		}
	}
	return cfg, nil
}

func applyMergePatch(cfg config.Provider, text []byte, contract *config.VersionContract) (config.Provider, error) {
	loaded, err := configloader.NewFromBytes(text, configloader.WithAllowPatchDelete())
	if err != nil {
		return nil, err
	}
	patch := configpatcher.NewStrategicMergePatch(loaded)
	if err := checkKinds(patch, cfg, contract); err != nil {
		return nil, err
	}
	return configpatcher.StrategicMerge(cfg, patch)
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
