package talos

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// draft is a config on its way through its patches.
type draft struct {
	cfg   config.Provider
	minor int
	// opaque has the documents that are too new for machinery. The node validates them.
	opaque []*yaml.Node
}

func (d *draft) apply(p Patch) error {
	before := d.cfg
	if err := d.applyDocuments(p.YAML); err != nil {
		if before, after, unknown := strings.Cut(withoutValues(err), ErrUnknownKey.Error()); unknown {
			return fmt.Errorf("%s%w%s", before, ErrUnknownKey, after)
		}
		return errors.New(withoutValues(err))
	}
	return checkIdentity(before, d.cfg)
}

func (d *draft) applyDocuments(text []byte) error {
	roots, err := patchDocuments(text)
	for _, root := range roots {
		err = cmp.Or(err, documents.Check(root, d.minor))
	}
	if err != nil {
		return err
	}
	isList := func(root *yaml.Node) bool { return root.Kind == yaml.SequenceNode }
	if !slices.ContainsFunc(roots, isList) && !slices.ContainsFunc(roots, documents.Opaque) {
		// As it was written, so that errors have the file's own lines.
		return d.merge(text)
	}
	// Machinery would read only the first document of a JSON Patch.
	for _, root := range roots {
		switch {
		case documents.Opaque(root):
			d.opaque = append(d.opaque, root)
		case isList(root):
			d.cfg, err = applyJSONPatch(d.cfg, root)
		default:
			if text, err = yaml.Marshal(root); err == nil {
				err = d.merge(text)
			}
		}
		if err != nil {
			return fmt.Errorf("the document at line %d: %w", root.Line, err)
		}
		if d.cfg.RawV1Alpha1() == nil {
			break // checkIdentity says so
		}
	}
	return nil
}

func (d *draft) merge(text []byte) error {
	loaded, err := configloader.NewFromBytes(text, configloader.WithAllowPatchDelete())
	if err != nil {
		return err
	}
	patch, present := configpatcher.NewStrategicMergePatch(loaded), d.present()
	for _, document := range patch.Documents() {
		// Machinery would add the deletion to the config as a document.
		if _, deletes := document.(configloader.Selector); deletes && !present[documentName(document)] {
			return fmt.Errorf("it deletes from %s, which this config does not have", documentName(document))
		}
	}
	d.cfg, err = configpatcher.StrategicMerge(d.cfg, patch)
	return err
}

func (d *draft) present() map[string]bool {
	present := map[string]bool{}
	for _, document := range d.cfg.Documents() {
		present[documentName(document)] = true
	}
	return present
}

// mirror sends pulls from a registry over plain HTTP, unless a mirror takes them already.
func (d *draft) mirror(registry string) error {
	if mirrors := d.cfg.RegistryMirrorConfigs(); registry == "" || mirrors[registry] != nil || mirrors["*"] != nil {
		return nil
	}
	var err error
	d.cfg, err = d.cfg.PatchV1Alpha1(func(main *v1alpha1.Config) error {
		registries := &main.MachineConfig.MachineRegistries //nolint:staticcheck // Every supported version reads it.
		if registries.RegistryMirrors == nil {
			registries.RegistryMirrors = map[string]*v1alpha1.RegistryMirrorConfig{}
		}
		registries.RegistryMirrors[registry] = &v1alpha1.RegistryMirrorConfig{MirrorEndpoints: []string{"http://" + registry}}
		return nil
	})
	return err
}

// encode returns the config's text. That of a patched one is checked again, since a JSON Patch shows no fields.
func (d *draft) encode(patched bool) ([]byte, error) {
	data, err := d.cfg.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
	if err != nil || !patched {
		return data, err
	}
	roots, err := documents.Split(data)
	for _, root := range roots {
		err = errors.Join(err, documents.Check(root, d.minor))
	}
	if err != nil || len(d.opaque) == 0 {
		return data, err
	}
	present := d.present()
	for _, root := range d.opaque {
		kind, name := documents.Name(root)
		if name = strings.TrimSuffix(kind+"/"+name, "/"); present[name] {
			return nil, fmt.Errorf("%s is given twice, and with what is new in Talos 1.%d the two cannot be merged: give all of it in one document", name, d.minor)
		}
		present[name] = true
	}
	more, err := documents.Join(d.opaque)
	return slices.Concat(data, []byte("---\n"), more), err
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
