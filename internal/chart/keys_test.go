package chart

import (
	"os"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
)

// Whatever else a template does, a key that it plainly prints is known as read.
func FuzzKeysOf(f *testing.F) {
	demo, err := os.ReadFile("testdata/demo/templates/objects.yaml")
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{
		string(demo),
		`{{ define "deep" }}{{ include "deep" .a }}{{ end }}{{ include "deep" .Values }}`,
		`{{ $a := .Values.a }}{{ $a = .Values.b }}{{ range $i, $e := $a }}{{ template "none" }}{{ else }}{{ dig }}{{ end }}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, template string) {
		keys, err := keysOf(&helmchart.Chart{Metadata: &helmchart.Metadata{}, Templates: []*common.File{
			{Name: "fuzzed", Data: []byte(template)}, {Name: "plain", Data: []byte("{{ .Values.printed }}")},
		}})
		if err != nil {
			return
		}
		if ignored := keys.ignored("", map[string]any{"printed": map[string]any{"below": 1}}); len(ignored) > 0 {
			t.Errorf("with %q, %q counts as ignored", template, ignored)
		}
	})
}
