package delivery

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	release "helm.sh/helm/v4/pkg/release/v1"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/fielddiff"
)

// annotationSecrets, on the chart that Helm stores with a revision, lists the paths of
// its secret values. A value must stay hidden in the plan that takes it out of the file.
const annotationSecrets = "kubepve.dev/secret-values"

func secretPaths(a addons.Addon) [][]string {
	paths := [][]string{}
	for _, secret := range a.Secrets {
		paths = append(paths, secret.Path)
	}
	return paths
}

func recordSecrets(chart *helmchart.Chart, a addons.Addon) {
	paths, _ := json.Marshal(secretPaths(a)) // lists of strings always can be
	chart.Metadata.Annotations = merged(chart.Metadata.Annotations, map[string]string{annotationSecrets: string(paths)})
}

// storedSecrets returns what recordSecrets did. Of a revision that somebody else made, that is not known.
func storedSecrets(revision *release.Release) (paths [][]string, known bool) {
	err := json.Unmarshal([]byte(revision.Chart.Metadata.Annotations[annotationSecrets]), &paths)
	return paths, err == nil
}

// diffValues compares a release's values with those of its last revision.
func diffValues(last *release.Release, a addons.Addon) (fields []change.Field) {
	if a.Owner != addons.OwnerCharts {
		return diff("values.", last.Config, a.Values)
	}
	paths, known := storedSecrets(last)
	from, to := last.Config, a.Values
	for _, path := range append(paths, secretPaths(a)...) {
		from, to = masked(from, path), masked(to, path)
	}
	for _, c := range fielddiff.Compare(map[string]any{"values": from}, map[string]any{"values": to}) {
		if !known {
			c.From = c.Hide().From
		}
		fields = append(fields, change.Field{Path: c.Path, From: c.From, To: c.To})
	}
	return fields
}

// masked returns values in which what path leads to is one leaf that fielddiff hides.
func masked(values map[string]any, path []string) map[string]any {
	if len(path) == 0 {
		return values
	}
	value, found := values[path[0]]
	below, isMap := value.(map[string]any)
	if _, done := value.(fielddiff.Secret); !found || done {
		return values
	}
	values = maps.Clone(values)
	if isMap && len(path) > 1 {
		values[path[0]] = masked(below, path[1:])
	} else {
		values[path[0]] = fielddiff.Secret{Value: value}
	}
	return values
}

// hideSecrets takes them out of what a plan shows. A template may have put one
// anywhere in an object, in any form, so of changes made by hand only the paths stay.
func (w *work) hideSecrets() {
	hasSecrets := len(w.addon.Secrets) > 0
	if w.history.last != nil {
		paths, known := storedSecrets(w.history.last)
		hasSecrets = hasSecrets || len(paths) > 0 || !known
	}
	for i, field := range w.step.Fields {
		if hasSecrets && field.Drift && field.To != present {
			field = hide(field)
		}
		w.step.Fields[i] = change.Field{Path: w.redact(field.Path), From: w.redact(field.From), To: w.redact(field.To), Drift: field.Drift}
	}
	for i, warning := range w.warnings {
		w.warnings[i] = w.redact(warning)
	}
}

// shortestRedacted keeps a value such as "1" from garbling every message.
const shortestRedacted = 4

// redact takes secrets out of a message, as they are and as templates and servers quote them.
func (w *work) redact(text string) string {
	var forms []string
	for _, secret := range w.addon.Secrets {
		for _, plain := range secret.Texts {
			if len(plain) >= shortestRedacted {
				asJSON, _ := json.Marshal(plain) // a string always can be
				quoted := strconv.Quote(plain)
				forms = append(forms, plain, quoted[1:len(quoted)-1], string(asJSON[1:len(asJSON)-1]), base64.StdEncoding.EncodeToString([]byte(plain)))
			}
		}
	}
	// One may be a part of another.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, form := range forms {
		text = strings.ReplaceAll(text, form, change.Hidden)
	}
	return text
}

// failure says whose error err is, and keeps secrets out of it.
func (w *work) failure(err error) error {
	kind := "add-on"
	if w.step.Kind == change.Chart {
		kind = "chart"
	}
	if text := w.redact(err.Error()); text != err.Error() {
		err = redactedError{text, err}
	}
	return fmt.Errorf("%s %s: %w", kind, w.addon.Name, err)
}

type redactedError struct {
	text  string
	cause error
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }
