package delivery

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	release "helm.sh/helm/v4/pkg/release/v1"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/mask"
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
	secrets := w.mask()
	for i, field := range w.step.Fields {
		if hasSecrets && field.Drift && field.To != present {
			field = hide(field)
		}
		w.step.Fields[i] = change.Field{Path: secrets.Text(field.Path), From: secrets.Text(field.From), To: secrets.Text(field.To), Drift: field.Drift}
	}
	secrets.Texts(w.warnings)
}

// shortestMasked keeps a value such as "1" from garbling every message.
const shortestMasked = 4

// mask knows the release's secrets, also as a template puts them into a Secret.
func (w *work) mask() mask.Mask {
	var texts []string
	for _, secret := range w.addon.Secrets {
		for _, text := range secret.Texts {
			if len(text) >= shortestMasked {
				texts = append(texts, text, base64.StdEncoding.EncodeToString([]byte(text)))
			}
		}
	}
	return mask.New(texts)
}

// failure says whose error err is, and keeps secrets out of it.
func (w *work) failure(err error) error {
	kind := "add-on"
	if w.step.Kind == change.Chart {
		kind = "chart"
	}
	return fmt.Errorf("%s %s: %w", kind, w.addon.Name, w.mask().Error(err))
}
