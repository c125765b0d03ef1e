package cli_test

import (
	"context"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/cli"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

// TestMain lets kubectl run this test program as the plugin.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "kubectl-pve" {
		os.Exit(cli.Run(context.Background(), shell.New(os.Stdin, os.Stdout, os.Stderr, os.LookupEnv), os.Args[1:]))
	}
	m.Run()
}

// printed is a place in the product that writes a command with a cmdline.Builder.
type printed struct {
	at     token.Position
	plugin bool
	args   []string
}

// printedCommands finds them all. An argument that is worked out at run time gets a stand-in.
func printedCommands(t *testing.T) (found []printed) {
	files := token.NewFileSet()
	err := filepath.WalkDir(tools.Checkout(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".tools" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			call, _ := node.(*ast.CallExpr)
			if call == nil {
				continue
			}
			method, _ := call.Fun.(*ast.SelectorExpr)
			if method == nil || method.Sel.Name != "Kubectl" && method.Sel.Name != "Plugin" {
				continue
			}
			// A command whose verb is not a literal is run by its own package's tests.
			if args := arguments(call); args[0] != "x" {
				found = append(found, printed{files.Position(call.Pos()), method.Sel.Name == "Plugin", args})
			}
		}
		return nil
	})
	if err != nil || len(found) < 40 {
		t.Fatalf("found %d commands: %v", len(found), err)
	}
	return found
}

func arguments(call *ast.CallExpr) (args []string) {
	for _, arg := range call.Args {
		if literal, ok := arg.(*ast.BasicLit); ok {
			text, _ := strconv.Unquote(literal.Value)
			args = append(args, text)
		} else if inner, ok := arg.(*ast.CallExpr); ok && len(args) == 1 && args[0] == "move" {
			args = append(args, arguments(inner)...) // any number of claims, and then flags
		} else {
			args = append(args, "x")
		}
	}
	last := &args[len(args)-1]
	switch {
	case *last == "x" && (args[0] == "annotate" || args[0] == "label"):
		*last = "x=x"
	case args[0] == "cp":
		args[len(args)-2] = "x:/x"
	case args[0] == "snapshot prune":
		args[slices.Index(args, "x")] = "1"
	}
	return args
}

func TestEveryKindOfPrintedCommandReachesItsClusterThroughKubectl(t *testing.T) {
	testenv.Slow(t)
	kubectl, dir := testenv.Tool(t, "kubectl"), t.TempDir()
	self, err := os.Executable()
	if err == nil {
		err = os.Symlink(self, filepath.Join(dir, "kubectl-pve"))
	}
	if err != nil {
		t.Fatal(err)
	}
	var right, wrong atomic.Int32
	serve := func(requests *atomic.Int32) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.WriteHeader(http.StatusForbidden)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	kubeconfig, file := filepath.Join(dir, "kube config"), filepath.Join(dir, "stage's.yaml")
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: admin@lab,
  clusters: [{name: lab, cluster: {server: %q}}, {name: stage, cluster: {server: %q}}],
  contexts: [{name: admin@lab, context: {cluster: lab}}, {name: admin@stage, context: {cluster: stage}}]}`, serve(&wrong), serve(&right)), 0o600); err != nil {
		t.Fatal(err)
	}
	apply, _, err := cli.Root(shell.New(nil, io.Discard, io.Discard, os.LookupEnv)).Find([]string{"apply"})
	if err == nil {
		err = apply.ParseFlags([]string{"-f", file})
	}
	if err != nil {
		t.Fatal(err)
	}
	builder := connect.ClusterCommands(apply, "stage")

	misuse := regexp.MustCompile(`unknown (flag|shorthand|command)|cannot be placed|--help|-h' for help`)
	for _, p := range printedCommands(t) {
		command := builder.Kubectl(p.args...)
		if p.plugin {
			command = builder.Plugin(p.args[0], p.args[1:]...)
		} else if p.args[0] == "exec" {
			command += " -- sh"
		}
		right.Store(0)
		sh := exec.CommandContext(t.Context(), "sh", "-c", command)
		sh.Dir, sh.Env = dir, []string{"PATH=" + dir + ":" + filepath.Dir(kubectl) + ":/usr/bin:/bin", "HOME=" + dir, "KUBECONFIG=" + kubeconfig, "GORACE=atexit_sleep_ms=0"}
		// A command about backups is printed only by one that has a repository.
		if strings.Contains(command, "backup ") {
			sh.Env = append(sh.Env, "KUBEPVE_REPOSITORY="+dir, "KUBEPVE_REPOSITORY_PASSWORD_FILE="+filepath.Join(dir, "password"))
		}
		output, err := sh.CombinedOutput()
		// It needs no server, asks the right one, or first needs a file, or input, that is not there.
		reached := err == nil || right.Load() > 0 || strings.Contains(string(output), "no such file") || strings.HasSuffix(p.args[len(p.args)-1], "-")
		if misuse.Match(output) || !reached || wrong.Swap(0) > 0 {
			t.Errorf("%s: %s gives:\n%s", p.at, command, output)
		}
	}
}
