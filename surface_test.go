package kubepve_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEachPublicPackageSaysWhenToUseItAndHasACheckedExample(t *testing.T) {
	out, err := exec.Command("go", "list", "-find", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	whenToUse := regexp.MustCompile(`(?i)\buse\s+(it|this\s+package)\b`)
	for _, path := range strings.Fields(string(out)) {
		dir, below := strings.CutPrefix(path, module)
		if !below || strings.Contains(path, "/internal/") || strings.HasPrefix(dir, "test/") || strings.HasPrefix(dir, "internal/") {
			continue
		}
		t.Run(dir, func(t *testing.T) {
			names, _ := filepath.Glob(filepath.Join(dir, "*.go"))
			var files []*ast.File
			var comment string
			for _, name := range names {
				file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
				if err != nil {
					t.Fatal(err)
				}
				files, comment = append(files, file), comment+file.Doc.Text()
			}
			if !whenToUse.MatchString(comment) {
				t.Errorf("its comment does not say when to use it:\n%s", comment)
			}
			if !slices.ContainsFunc(doc.Examples(files...), func(e *doc.Example) bool { return e.Output != "" }) {
				t.Error("it has no Example with an Output comment")
			}
		})
	}
}
