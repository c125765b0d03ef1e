package yamlfile_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

type rack struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Version    string            `json:"version"`
	Ratio      float64           `json:"ratio"`
	Hosts      []host            `json:"hosts"`
	Labels     map[string]string `json:"labels"`
	Values     map[string]any    `json:"values"`
	Power      *power            `json:"power"`
}

type host struct {
	Name string `json:"name" jsonschema:"required"`
	Role string `json:"role" jsonschema:"enum=compute,enum=storage"`
	sizes
}

type sizes struct {
	CPU    int           `json:"cpu"`
	Memory yamlfile.Size `json:"memory"`
}

type power struct {
	Redundant bool `json:"redundant"`
}

const header = "apiVersion: kubepve.dev/v1alpha1\nkind: Rack\n"

const clean = header + `hosts:
  - name: a
    cpu: 4
    memory: 8Gi
  - name: b
    cpu: 8
    memory: 8Gi
labels:
  site: Zürich/🏔
`

const cleanJSON = `{
	"apiVersion": "kubepve.dev\/v1alpha1",
	"kind":"Rack",
	"hosts": [{"name": "a", "cpu": 4, "memory": "8Gi"}, {"name": "b", "cpu": 8, "memory": "8Gi"}],
	"labels": {"site": "Z\u00fcrich/\ud83c\udfd4"}
}`

func decode(text string) (rack, error) {
	var r rack
	doc, err := yamlfile.ReadKind("rack.yaml", []byte(text), "Rack")
	if err != nil {
		return r, err
	}
	err = doc.Decode(&r)
	return r, err
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

var savedForms = map[string]string{
	"clean":                      clean,
	"a byte order mark":          "\uFEFF" + clean,
	"CRLF":                       strings.ReplaceAll(clean, "\n", "\r\n"),
	"CR":                         strings.ReplaceAll(clean, "\n", "\r"),
	"UTF-16 from PowerShell":     inUTF16("\uFEFF"+strings.ReplaceAll(clean, "\n", "\r\n"), binary.LittleEndian),
	"big-endian UTF-16":          inUTF16("\uFEFF"+clean, binary.BigEndian),
	"no final newline":           strings.TrimSpace(clean),
	"document markers":           "---\n" + clean + "...\n",
	"a version directive":        "# about\n%YAML 1.2 # note\n\n---\n" + clean,
	"empty documents":            "# about\n---\n---\n" + clean + "---\n# the end\n",
	"comments":                   strings.ReplaceAll(clean, "\n", " # note\n"),
	"JSON":                       cleanJSON,
	"JSON in UTF-16":             inUTF16("\uFEFF"+cleanJSON, binary.LittleEndian),
	"other documents":            "apiVersion: v1\nkind: ConfigMap\n---\n\uFEFF" + clean + "---\napiVersion: kubepve.dev/v1alpha1\nkind: Placement\n",
	"other size spellings":       strings.Replace(strings.Replace(clean, "8Gi\n", "8 GiB\n", 1), "8Gi\n", "8192MiB\n", 1),
	"whole numbers with a point": strings.Replace(clean, "cpu: 4", "cpu: 4.0", 1),
	"quoted numbers":             strings.Replace(clean, "cpu: 4", `cpu: "4"`, 1),
	"anchors and merge keys": header + `x-small: &small {cpu: 4, memory: &memory 8Gi}
x-other: &other {cpu: 99, name: z}
hosts:
  - {<<: [*small, *other], name: a}
  - {cpu: 8, <<: *small, name: b, memory: *memory}
labels: {site: Zürich/🏔}
`,
}

func TestEveryWayOfSavingReadsLikeTheCleanFile(t *testing.T) {
	want := rack{
		APIVersion: yamlfile.APIVersion, Kind: "Rack",
		Hosts:  []host{{Name: "a", sizes: sizes{4, 8 << 30}}, {Name: "b", sizes: sizes{8, 8 << 30}}},
		Labels: map[string]string{"site": "Zürich/🏔"},
	}
	for name, text := range savedForms {
		t.Run(name, func(t *testing.T) {
			got, err := decode(text)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got, cmp.AllowUnexported(host{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

var refusals = []struct{ name, text, want string }{
	{"a size with no unit", header + "hosts:\n- name: a\n  memory: 8\n", ":5: hosts[0].memory: 8 has no unit; write 8Gi or 8Mi"},
	{"a size in G", header + "hosts: [{name: a, memory: 8G}]", ":3: hosts[0].memory: 8G is ambiguous"},
	{"a size in GB", header + "hosts: [{name: a, memory: 8GB}]", "write 8Gi"},
	{"a version that is a number", header + "version: 1.30", ":3: version: YAML reads a bare 1.30 as the number 1.3; put it in quotes"},
	{"the same in chart values", header + "values:\n  image:\n    tag: 1.30", ":5: values.image.tag: YAML reads a bare 1.30"},
	{"a date in chart values", header + "values: {tag: 2026-01-02}", "values.tag: some YAML readers take a bare 2026-01-02 for a time"},
	{"a date for text", header + "labels: {since: 2026-01-02}", "put it in quotes"},
	{"no in chart values", header + "values: {enabled: no}", `write false or "no"`},
	{"an octal in chart values", header + "values: {mode: 0644}", "as the number 420"},
	{"infinity in chart values", header + "values: {limit: .inf}", "put it in quotes"},
	{"a leading zero", header + "hosts: [{name: a, cpu: 010}]", "could be octal or decimal"},
	{"a fraction", header + "hosts: [{name: a, cpu: 1.5}]", `want a whole number, got "1.5"`},
	{"an overflow", header + "hosts: [{name: a, cpu: 99999999999999999999}]", "too large"},
	{"a decimal comma", header + "ratio: 1,5", "want a number such as 2 or 1.5"},
	{"not a number", header + "ratio: NaN", "want a number"},
	{"not a boolean", header + "power: {redundant: maybe}", "want true or false"},
	{"a duplicate key", header + "version: a\nversion: b", `:4: duplicate key "version", first given on line 3`},
	{"a duplicate key in JSON", `{"apiVersion": "kubepve.dev/v1alpha1", "kind": "Rack",` + "\n" + `"ratio": 1, "ratio": 2}`, `:2: duplicate key "ratio"`},
	{"a tab", header + "labels:\n  a: b\n\tc: d\n", ":5: the line is indented with a tab"},
	{"a tab on the first line of a block", header + "labels:\n\tc: d\n", ":4: the line is indented with a tab"},
	{"a no-break space", header + "labels:\n\u00a0\u00a0a: b\n", ":4: the line has the invisible character U+00A0"},
	{"one after a key", header + "version:\u00a0a\n", ":3: the line has the invisible character U+00A0"},
	{"a comment in JSON", "{\n// about\n\"kind\": \"Rack\"}", ":2: not valid YAML"},
	{"a Windows path in double quotes", header + `version: "C:\apps"`, "put text with backslashes in single quotes"},
	{"an empty kind", "apiVersion: kubepve.dev/v1alpha1\nkind:\n", ":2: kind: is required; want Rack"},
	{"a misspelt field", header + "hosts: [{name: a, memroy: 8Gi}]", ":3: hosts[0].memroy: unknown field; did you mean memory?"},
	{"a misspelt required field", header + "hosts: [{nme: a}]", "did you mean name?"},
	{"a misspelt value", header + "hosts: [{name: a, role: Storage}]", "did you mean storage?"},
	{"an unknown value", header + "hosts: [{name: a, role: gpu}]", "want compute or storage"},
	{"an unknown field", header + "hosts: [{name: a, colour: red}]", "the fields here are name, role, cpu and memory"},
	{"a field indented too far", header + "power:\n  version: a", ":4: power.version: unknown field here; it belongs one level up"},
	{"a field not indented enough", header + "redundant: true", "did you mean power.redundant?"},
	{"a missing field", header + "hosts:\n- cpu: 1", ":4: hosts[0].name: is required"},
	{"a missing space", header + "hosts: [{name: a, cpu:2}]", "hosts[0].cpu: put a space after the colon"},
	{"a missing value", header + "version:\n", ":3: version: has no value"},
	{"an empty section", header + "power:\n", "write {} for its defaults"},
	{"a list with no value", header + "hosts:\n# - name: a\n", ":3: hosts: has no value; write [], or remove it"},
	{"a mapping with no value", header + "labels:\n  # a: b\n", ":3: labels: has no value; write {}, or remove it"},
	{"chart values with no value", header + "values: null", ":3: values: has no value"},
	{"an empty item", header + "hosts:\n- name: a\n-\n", "hosts[1]: the list item is empty"},
	{"a mapping for a list", header + "hosts: {name: a}", "want a list, got a mapping"},
	{"a list for a mapping", header + "labels: [a]", "want a mapping of names to values, got a list"},
	{"a bare placeholder", header + "version: {node}", "put text that begins with {"},
	{"a bare pattern", header + "labels:\n  a: b\n  c: d\n  e: {pool}-{index}\n  f: g\n", ":6: not valid YAML (did not find expected key); put text that begins with { in quotes"},
	{"bad indentation far into a block", header + "hosts:\n  - name: a\n    cpu: 1\n  - name: b\n   cpu: 2\nratio: 1\n", ":7: not valid YAML"},
	{"a fault on the first line", "a: {b}c\n", ":1: not valid YAML"},
	{"an unknown anchor", header + "ratio: 1\npower: *none\nversion: a\n", ":4: not valid YAML (unknown anchor 'none' referenced)"},
	{"a tag", header + "version: !env VERSION", ":3: YAML takes text that begins with ! for a tag"},
	{"a merge of text", header + "power: {<<: a}", "<< merges mappings, not text"},
	{"an alias of itself", header + "values: &a {b: *a}", "inside its own anchor"},
	{"Windows-1252", header + "version: caf\xe9\n", ":3: the line is not UTF-8"},
	{"UTF-32", "\xFF\xFE\x00\x00a\x00\x00\x00", "save it as UTF-8"},
	{"UTF-16 with no mark", inUTF16(clean, binary.LittleEndian), "save it as UTF-8"},
	{"a quote that is not closed", header + "version: 'a\nratio: 1\n", "from line 3 to here"},
	{"UTF-16 cut short", inUTF16("\uFEFF"+clean, binary.LittleEndian) + "x", "cut short"},
	{"a binary file", "\x7fELF\x02\x01", "if this is a text file"},
	{"an empty file", "# nothing\n", "rack.yaml: the file is empty"},
	{"no kind", "hosts: []", "must begin with apiVersion: kubepve.dev/v1alpha1 and kind: Rack"},
	{"a forgotten header after ---", header + "---\nhosts: []", ":4: the document must begin with"},
	{"another kind", "apiVersion: v1\nkind: Pod", `:2: kind: want Rack, got "Pod"`},
	{"a misspelt kind", "apiVersion: kubepve.dev/v1alpha1\nkind: rack", "did you mean Rack?"},
	{"another group", "apiVersion: example.com/v1\nkind: Rack", ":1: apiVersion: want kubepve.dev/v1alpha1"},
	{"a newer version", "apiVersion: kubepve.dev/v2\nkind: Rack", "if kubepve.dev/v2 is newer, upgrade kubepve"},
	{"two of a kind", header + "---\n" + header, ":5: kind: this Rack follows the Rack on line 2"},
}

func TestWhatCouldBeMisreadGetsOneMessageWithLineAndCause(t *testing.T) {
	for _, c := range refusals {
		t.Run(c.name, func(t *testing.T) {
			_, err := decode(c.text)
			var list *yamlfile.Error
			if !errors.As(err, &list) || len(list.Problems) != 1 || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v\nwant one problem with %q", err, c.want)
			}
		})
	}
}

func TestEveryProblemIsListedInTheOrderOfItsLine(t *testing.T) {
	_, err := decode(header + "hosts:\n- {name: a, memory: 8}\n- {cpu: x}\nratio: 1\nratio: 2\n")
	want := `4 problems:
  rack.yaml:4: hosts[0].memory: 8 has no unit; write 8Gi or 8Mi
  rack.yaml:5: hosts[1].cpu: want a whole number, got "x"
  rack.yaml:5: hosts[1].name: is required
  rack.yaml:7: duplicate key "ratio", first given on line 6; keep one`
	if diff := cmp.Diff(want, fmt.Sprint(err)); diff != "" {
		t.Error(diff)
	}
}

func TestUntypedValuesKeepTheirTypes(t *testing.T) {
	got, err := decode(header + `values: {a: 1, b: 1.5, c: true, d: "no", e: null, f: [x], g: 0o644, h: "2026-01-02", 7: "1.30"}`)
	want := map[string]any{"a": int64(1), "b": 1.5, "c": true, "d": "no", "e": nil, "f": []any{"x"}, "g": int64(420), "h": "2026-01-02", "7": "1.30"}
	if diff := cmp.Diff(want, got.Values); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestMessagesDoNotRepeatAMisplacedToken(t *testing.T) {
	const token = "root@pam!x=marker"
	for _, body := range []string{"power: %s", "power: {%s}", "power: {redundant: %s}", "ratio: %s", "hosts: %s", "hosts: [{name: a, memory: %s}]"} {
		if _, err := decode(header + fmt.Sprintf(body, token)); err == nil || strings.Contains(err.Error(), "marker") {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func pastLimits() map[string]string {
	bomb := header + "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	chain := header + "x-0: &a0 [x]\n"
	for i := 1; i < 100; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
		chain += fmt.Sprintf("x-%d: &a%[1]d [*a%d]\n", i, i-1)
	}
	return map[string]string{
		"too many values":                  strings.Repeat("- x\n", yamlfile.MaxMarks+1),
		"larger than the limit of 8Mi":     strings.Repeat("#", yamlfile.MaxBytes+1),
		":3: lists and mappings nest":      header + "values: " + strings.Repeat("[", 65) + strings.Repeat("]", 65),
		"nest deeper than the limit of 64": strings.Repeat("[", 20000),
		"lists and mappings nest":          chain,
		"aliases expand the file":          bomb,
		"at least 100 problems":            header + "hosts: [" + strings.Repeat("x,", 1000) + "]",
	}
}

func TestInputPastTheLimitsIsRefused(t *testing.T) {
	for want, text := range pastLimits() {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
}

func BenchmarkRefusal(b *testing.B) {
	inputs := pastLimits()
	inputs["the densest file, too deep at its end"] = "{" + strings.Repeat(strings.Repeat("x", 25)+",", yamlfile.MaxMarks-100) + strings.Repeat("[", 65) + strings.Repeat("]", 65) + "}"
	for name, text := range inputs {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := decode(text); err == nil {
					b.Fatal("accepted")
				}
			}
		})
	}
}

func TestAFieldIsTracedToItsLineOrItsNearestAncestors(t *testing.T) {
	doc, err := yamlfile.ReadKind("rack.yaml", []byte(clean+"  example.com/a: b\n  example: c\n"), "Rack")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		field   string
		line    int
		written bool
	}{
		{"hosts[1].cpu", 8, true},
		{"hosts[1].role", 7, false},
		{"hosts[5].cpu", 3, false},
		{"labels.example.com/a", 12, true},
		{"power.redundant", 1, false},
	} {
		if line, written := doc.Line(c.field), doc.Has(c.field); line != c.line || written != c.written {
			t.Errorf("%s: got line %d, written %t; want %d, %t", c.field, line, written, c.line, c.written)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range savedForms {
		f.Add(text)
	}
	for _, c := range refusals {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, err := decode(text)
		if err == nil {
			return
		}
		var list *yamlfile.Error
		if !errors.As(err, &list) || len(list.Problems) == 0 {
			t.Fatalf("the error is no list of problems: %v", err)
		}
		for _, p := range list.Problems {
			if p.File != "rack.yaml" || p.Message == "" || p.Line < 0 {
				t.Errorf("incomplete problem %+v", p)
			}
		}
	})
}
