package schemagen

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "rewrite the generated files")

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.FromSlash(path))
	if err != nil {
		t.Fatal(err)
	}
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
}

func TestTheGeneratedFilesAreCurrent(t *testing.T) {
	t.Chdir("../../../..")
	files, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if *update {
			if err := os.WriteFile(filepath.FromSlash(path), want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(read(t, path), want) {
			t.Errorf("%s is stale; run: make generate", path)
		}
	}
}

// validate checks a YAML document against the published schema of its kind.
func validate(t *testing.T, text []byte) error {
	t.Helper()
	var document map[string]any
	if err := yaml.Unmarshal(text, &document); err != nil {
		t.Fatal(err)
	}
	asJSON, err := json.Marshal(document)
	if err != nil {
		t.Fatal(err)
	}
	instance, err := validator.UnmarshalJSON(bytes.NewReader(asJSON))
	if err != nil {
		t.Fatal(err)
	}
	name, _ := document["kind"].(string)
	schema, err := validator.NewCompiler().Compile(filepath.Join("../../../..", kind{name: name}.schemaPath()))
	if err != nil {
		t.Fatal(err)
	}
	return schema.Validate(instance)
}

func TestTheSchemasAcceptEveryExample(t *testing.T) {
	examples, _ := filepath.Glob("../../../../examples/*.yaml")
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, path := range examples {
		if err := validate(t, read(t, path)); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestTheSchemaFlagsWhatTheReaderRefuses(t *testing.T) {
	minimal := string(read(t, "../../../../examples/minimal.yaml"))
	for good, bad := range map[string]string{
		"memory: 4Gi": "memory: 4G", "size: 32Gi": "size: 32", "cpu: 2": "cores: 2", "count: 3, ": "",
		"role: controlplane": "role: master", "version: 1.34.3": "version: 1.30",
	} {
		if validate(t, []byte(strings.Replace(minimal, good, bad, 1))) == nil {
			t.Errorf("%q in place of %q was accepted", bad, good)
		}
	}
	if err := validate(t, []byte(minimal+"x-anchors: {a: b}\n")); err != nil {
		t.Error(err)
	}
}

func TestEveryLinkOfTheReferenceLeadsSomewhere(t *testing.T) {
	page := string(read(t, "../../../../docs/file-reference.md"))
	anchors := map[string]int{}
	for _, heading := range regexp.MustCompile(`(?m)^##+ (.*)$`).FindAllStringSubmatch(page, -1) {
		anchors["#"+anchor(heading[1])]++
	}
	for _, link := range regexp.MustCompile(`\]\(([^)]+)\)`).FindAllStringSubmatch(page, -1) {
		if _, err := os.Stat(filepath.Join("../../../..", "docs", link[1])); err != nil && anchors[link[1]] != 1 {
			t.Errorf("%s is neither a file nor exactly one heading", link[1])
		}
	}
}
