package starter

import (
	"bytes"
	_ "embed" // for the template
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/pveurl"
	"github.com/kubepve/kubepve/internal/words"
)

//go:embed cluster.yaml.tmpl
var fileTemplate string

func (d *draft) render() ([]byte, error) {
	t, err := template.New("cluster").Funcs(template.FuncMap{
		"text":    yamlText,
		"trimAPI": func(url string) string { return strings.TrimSuffix(url, pveurl.APIPath) },
	}).Parse(fileTemplate)
	if err != nil {
		return nil, err
	}
	var file bytes.Buffer
	err = t.Execute(&file, d)
	return file.Bytes(), err
}

// yamlText writes a string on one line, in quotes if YAML would take it for anything else.
func yamlText(s string) string {
	encoded, err := yaml.Marshal(s)
	if line := strings.TrimSuffix(string(encoded), "\n"); err == nil && !strings.Contains(line, "\n") {
		return line
	}
	return strconv.Quote(s)
}

func (d *draft) summary() string {
	return fmt.Sprintf("%s and %s on %s, with disks on %s and network %s",
		words.Count(d.Shape.ControlPlanes.Count, "control plane"), words.Count(d.Shape.Workers.Count, "worker"), words.Count(d.hosts, "host"), d.Storage, d.Bridge)
}

// withoutLines drops the positions in a file that nobody has seen.
func withoutLines(err error) error {
	if list, ok := errors.AsType[*spec.Error](err); ok {
		for i := range list.Problems {
			list.Problems[i].Line = 0
		}
	}
	return err
}
