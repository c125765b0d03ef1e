package addons_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/test/sopstest"
)

// loadCharts returns the values of the minimal example's first chart as JSON, or what is wrong.
func loadCharts(text string, lookup spec.Lookup) (string, error) {
	example, err := os.ReadFile("../../examples/minimal.yaml")
	if err != nil {
		return "", err
	}
	file, err := spec.ParseCluster("cluster.yaml", append(example, "  variables: {A: {env: SET}, B: {env: UNSET}}\n  charts: "+text+"\n"...))
	if err != nil {
		return "", err
	}
	resolved, err := file.Resolve()
	if err != nil {
		return "", err
	}
	set, err := addons.ForCluster(resolved, addons.Options{Lookup: lookup})
	if err != nil {
		return "", err
	}
	a, err := set.Charts[0].Load(lookup)
	if err != nil {
		return "", err
	}
	values, err := json.Marshal(a.Values)
	return fmt.Sprint(string(values), " ", a.Secrets), err
}

func TestOwnChartsTakeTheirValuesInOrderAndRefuseBadInput(t *testing.T) {
	files := map[string]string{"a": "x: {one: a, two: a, three: a}", "b": "x: {two: b, three: b}", "list": "[hunter2]", "two": "a: 1\n---\nb: 2\n"}
	lookup := spec.Lookup{
		Env: func(name string) (string, bool) { return map[string]string{"SET": "hunter2"}[name], name == "SET" },
		ReadFile: func(path string) ([]byte, error) {
			if text, found := files[path]; found {
				return []byte(text), nil
			}
			return nil, fs.ErrNotExist
		},
	}
	const a = "name: a, chart: {path: a}"
	for text, want := range map[string]string{
		"[{" + a + ", valuesFiles: [a, b], values: {x: {three: c}}}]":   `{"x":{"one":"a","three":"c","two":"b"}}`,
		"[{" + a + `, secretValues: {'x.tls\.key': {env: SET}}}]`:       `{"x":{"tls.key":"hunter2"}} [{[x tls.key] [hunter2]}]`,
		"[{" + a + ", values: {x: {url: 'u:${A}', l: [{v: '${A}'}]}}}]": `{"x":{"l":[{"v":"hunter2"}],"url":"u:hunter2"}} [{[x l] [hunter2]} {[x url] [hunter2]}]`,
		"[{" + a + ", values: {a: '$${A} ${HOME}', token: '$${C}'}}]":   `{"a":"${A} ${HOME}","token":"${C}"} []`,

		"[{" + a + ", values: {x: '${B}'}}]":                             "the variable B: the environment variable UNSET is not set",
		"[{" + a + ", values: {env: [{name: API_KEY, value: '${C}'}]}}]": "the credential in env has ${C}, which is not declared",
		"[{" + a + ", secretValues: {'x[0]': {env: SET}}}]":              "cannot lead into a list",
		"[{" + a + ", secretValues: {x: {file: absent}}}]":               "secretValues: x: read a secret",
		"[{" + a + ", valuesFiles: [absent]}]":                           "spec.charts[0].valuesFiles[0]",
		"[{" + a + ", valuesFiles: [list]}]":                             "list is not one mapping",
		"[{" + a + ", valuesFiles: [two]}]":                              "two is not one mapping",
		"[{" + a + ", podNetwork: true}]":                                "Cilium is the pod network",
		"[{" + a + ", replacesKubeProxy: true}]":                         "needs podNetwork",
		"[{" + a + ", delivery: once, enabled: false}]":                  "uninstalls nothing",
		"[{" + a + ", delivery: inline}]":                                "once",
		"[{" + a + "}, {" + a + "}]":                                     "already used",
		"[{name: cilium, chart: {path: a}}]":                             "cilium is an add-on",
		"[{name: a, chart: {repository: oci://example.com/charts}}]":     "set repository and version, or path",

		"[{" + a + ", namespaceLabels: {l: one}}, {name: b, namespace: a, delivery: external, namespaceLabels: {l: two}}]": `sets it to "one"`,
	} {
		got, err := loadCharts(text, lookup)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || err != nil && strings.Contains(got, "hunter2") {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestWhatSOPSHadEncryptedInAValuesFileIsSecret(t *testing.T) {
	lookup := spec.Lookup{Dir: t.TempDir(), SOPS: spec.SOPSProgram(t.Context())}
	sopstest.Write(t, sopstest.Recipient(t), lookup.Path("a.yaml"), "x: {shown: a, word: hunter2, words: [hunter3]}", "--encrypted-regex", "^word")
	got, err := loadCharts("[{name: a, chart: {path: a}, valuesFiles: [a.yaml]}]", lookup)
	if want := `{"x":{"shown":"a","word":"hunter2","words":["hunter3"]}} [{[x word] [hunter2]} {[x words] [hunter3]}]`; got != want || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}
