package addons

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/yamlfile"
)

// OwnerCharts is the [Addon.Owner] of a Cluster file's own charts.
const OwnerCharts = "Chart"

// Release is one of a file's own charts. Its Values are only those that stand in
// the file, until [Release.Load] has read the rest.
type Release struct {
	Addon
	// Off is set if the file turns it off.
	Off             bool
	NamespaceLabels map[string]string

	file      positioner
	field     string
	settings  spec.Release
	variables map[string]spec.Variable
}

// Secret is a value that must not be shown.
type Secret struct {
	// Path is the keys that lead to it, or to the list that it is in.
	Path []string
	// Texts are what it holds.
	Texts []string
}

func (b *builder) charts(file *spec.Resolved) {
	b.set.Charts = []Release{}
	for i, settings := range file.Charts {
		field := fmt.Sprintf("spec.charts[%d]", i)
		if _, builtIn := upstream[settings.Name]; builtIn {
			b.problem(field+".name", "%s is an add-on: give its chart and values under spec.addons", settings.Name)
		}
		values, err := plainValues(settings.Values)
		b.fail(field+".values", err)
		b.set.Charts = append(b.set.Charts, Release{
			Addon: Addon{
				Name: settings.Name, Namespace: settings.Namespace, Owner: OwnerCharts, Delivery: settings.Delivery,
				Values: values, Timeout: settings.Timeout.Std(), CNI: settings.PodNetwork,
				Chart: Chart{
					Repository: settings.Chart.Repository, Name: cmp.Or(settings.Chart.Name, settings.Name),
					Version: settings.Chart.Version, Path: b.lookup.Path(settings.Chart.Path),
				},
			},
			Off: !settings.On(), NamespaceLabels: settings.NamespaceLabels, file: file, field: field, settings: settings, variables: file.Variables,
		})
		if settings.On() && settings.PodNetwork {
			b.set.Machine.NoCNI, b.set.Machine.NoKubeProxy = true, settings.ReplacesKubeProxy
		}
	}
}

// Load returns the release with all of its values, and says which are secret.
func (r Release) Load(lookup spec.Lookup) (Addon, error) {
	a := r.Addon
	var errs []error
	var values map[string]any
	for i := range r.settings.ValuesFiles {
		more, secrets, err := r.readFile(lookup, i)
		values, a.Secrets, errs = overlay(values, more), append(a.Secrets, secrets...), append(errs, r.fileProblem(i, err))
	}
	a.Values = overlay(values, r.Values)
	secrets, err := r.expand(a.Values, func(v spec.Variable) (string, error) { return v.Resolve(lookup) })
	a.Secrets, errs = append(a.Secrets, secrets...), append(errs, err)
	for _, path := range slices.Sorted(maps.Keys(r.settings.SecretValues)) {
		text, err := r.settings.SecretValues[path].Resolve(lookup)
		if err != nil {
			errs = append(errs, r.file.Problem(r.field+".secretValues", "%s: %v", path, err))
		}
		secret := Secret{Path: spec.ValuePath(path), Texts: []string{text}}
		a.Values, a.Secrets = overlay(a.Values, nested(secret.Path, text)), append(a.Secrets, secret)
	}
	a.Extra = a.Values
	return a, errors.Join(errs...)
}

// Check reads what [Release.Load] can without a secret. It warns of each file that it has no key for.
func (r Release) Check(lookup spec.Lookup) (warnings []string, _ error) {
	if r.Off || r.Delivery == spec.DeliveryExternal {
		return nil, nil
	}
	var errs []error
	var values map[string]any
	for i := range r.settings.ValuesFiles {
		if more, _, err := r.readFile(lookup, i); spec.IsUnavailable(err) {
			warnings = append(warnings, r.fileProblem(i, fmt.Errorf("not checked: %w", err)).Error())
		} else {
			values, errs = overlay(values, more), append(errs, r.fileProblem(i, err))
		}
	}
	_, err := r.expand(overlay(values, r.Values), func(spec.Variable) (string, error) { return "", nil })
	return warnings, errors.Join(append(errs, err)...)
}

func (r Release) fileProblem(i int, err error) error {
	if err == nil {
		return nil
	}
	return r.file.Problem(fmt.Sprintf("%s.valuesFiles[%d]", r.field, i), "%v", err)
}

// readFile returns the values of a file, and those of them that SOPS had encrypted.
func (r Release) readFile(lookup spec.Lookup, i int) (values map[string]any, secrets []Secret, err error) {
	path := r.settings.ValuesFiles[i]
	data, err := lookup.Read(path)
	if err == nil {
		values, err = parseValues(path, data)
	}
	if ciphertext := lookup.Ciphertext(path); ciphertext != nil {
		var stored map[string]any
		_ = kubeyaml.Unmarshal(ciphertext, &stored) // without it, every value is secret
		secrets = decrypted(nil, values, stored)
	}
	return values, secrets, err
}

// decrypted returns the leaves of values that are not stored as they are.
func decrypted(path []string, values, stored map[string]any) (secrets []Secret) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		at := append(slices.Clip(path), key)
		if below, isMap := values[key].(map[string]any); isMap {
			storedBelow, _ := stored[key].(map[string]any)
			secrets = append(secrets, decrypted(at, below, storedBelow)...)
		} else if !reflect.DeepEqual(values[key], stored[key]) {
			secrets = append(secrets, Secret{Path: at, Texts: textsIn(values[key])})
		}
	}
	return secrets
}

func textsIn(value any) (texts []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case map[string]any:
		return textsIn(slices.Collect(maps.Values(value)))
	case []any:
		for _, item := range value {
			texts = append(texts, textsIn(item)...)
		}
	}
	return texts
}

func parseValues(path string, data []byte) (values map[string]any, _ error) {
	documents, err := yamlfile.Read(path, data)
	if err != nil {
		return nil, err
	}
	// This parser's message may quote a value.
	if len(documents) > 1 || kubeyaml.Unmarshal(data, &values) != nil {
		return nil, fmt.Errorf("%s is not one mapping of chart values", path)
	}
	return values, nil
}

// nested returns values that have one leaf.
func nested(path []string, leaf any) map[string]any {
	if len(path) > 1 {
		leaf = nested(path[1:], leaf)
	}
	return map[string]any{path[0]: leaf}
}
