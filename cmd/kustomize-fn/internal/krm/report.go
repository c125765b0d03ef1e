package krm

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/fn/framework"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// report gathers all that one run finds.
type report struct {
	results framework.Results
}

func (r *report) failed() bool { return r.results.ExitCode() != 0 }

// about returns a way to report on one object.
func (r *report) about(object *yaml.RNode) subject { return subject{r, object} }

// print writes a line for each result.
func (r *report) print(w io.Writer) {
	for _, result := range r.results {
		ref := result.ResourceRef
		parts := []string{"kustomize-fn", string(result.Severity), describe(ref.Kind, ref.Namespace, ref.Name), "", result.Message}
		if result.Field != nil {
			parts[3] = result.Field.Path
		}
		fmt.Fprintln(w, strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": "))
	}
}

func describe(kind, namespace, name string) string {
	if namespace != "" {
		name = namespace + "/" + name
	}
	return strings.TrimSpace(kind + " " + name)
}

// subject is an object that there may be something to say about.
type subject struct {
	report *report
	node   *yaml.RNode
}

func (s subject) fail(field, format string, args ...any) {
	s.add(framework.Error, field, fmt.Sprintf(format, args...))
}

func (s subject) warn(field, format string, args ...any) {
	s.add(framework.Warning, field, fmt.Sprintf(format, args...))
}

func (s subject) add(severity framework.Severity, field, message string) *framework.Result {
	result := &framework.Result{Severity: severity, Message: message, ResourceRef: new(identify(s.node))}
	if field != "" {
		result.Field = &framework.Field{Path: field}
	}
	if path, index, _ := kioutil.GetFileAnnotations(s.node); path != "" {
		result.File = &framework.File{Path: path}
		result.File.Index, _ = strconv.Atoi(index) // the first document, if it has none
	}
	s.report.results = append(s.report.results, result)
	return result
}

func identify(node *yaml.RNode) yaml.ResourceIdentifier {
	return yaml.ResourceIdentifier{
		TypeMeta: yaml.TypeMeta{APIVersion: node.GetApiVersion(), Kind: node.GetKind()},
		NameMeta: yaml.NameMeta{Namespace: node.GetNamespace(), Name: node.GetName()},
	}
}
