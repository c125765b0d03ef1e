package script_test

import (
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"mvdan.cc/sh/v3/syntax"

	"github.com/kubepve/kubepve/snapshot/storage/internal/dir"
	"github.com/kubepve/kubepve/snapshot/storage/internal/lvmthin"
	"github.com/kubepve/kubepve/snapshot/storage/internal/rbd"
	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
	"github.com/kubepve/kubepve/snapshot/storage/internal/zfs"
	"github.com/kubepve/kubepve/test/testenv"
)

var update = flag.Bool("update", false, "rewrite the lines that say what each function reads and sets")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func vars(names string) script.Vars {
	v := script.Vars{}
	for name := range strings.FieldsSeq(names) {
		v[name] = ""
	}
	return v
}

func TestShellcheckPassesEachAssembledScript(t *testing.T) {
	shellcheck := testenv.Tool(t, "shellcheck")
	scripts := map[string]string{
		// The last three are for common functions that only a storage's own script calls.
		"group":    script.Group(vars("storages expected vm disks max_pause items source present_identity present_size")),
		"watchdog": string(must(os.ReadFile("watchdog.sh"))),
	}
	// These are all the variables that package storage passes.
	inputs := vars(`items volumes volume source staged wanted_size identity epoch id undo record rescue rescue_record
		reverse_id reverse_undo reverse_staged reverse_record answers base object`)
	for name, kind := range map[string]script.Type{
		"dir": must(dir.New("/var/lib/vz")), "lvmthin": must(lvmthin.New("pve", "data")),
		"rbd": must(rbd.New(rbd.Settings{ID: "ceph", Pool: "rbd"})), "zfs": must(zfs.New("tank")),
	} {
		scripts[name] = kind.Call("survey", inputs)
	}
	// RBD keeps no files, and calls none of the common functions that read this.
	scripts["rbd"] = "state_dir=''\n" + scripts["rbd"]
	for name, text := range scripts {
		// A script calls one of its functions and uses some of its inputs, and awk's programs are in single quotes.
		check := exec.CommandContext(t.Context(), shellcheck, "--shell=dash", "--exclude=SC2317,SC2034,SC2016", "--format=gcc", "-")
		check.Stdin = strings.NewReader(text)
		if output, err := check.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", name, err, output)
		}
	}
}

// use is what one function does with variables, apart from the functions that it calls.
type use struct{ reads, sets map[string]bool }

var sharedName = regexp.MustCompile(`^[a-z][a-z_]*$`)

func useOf(function *syntax.FuncDecl) use {
	u := use{map[string]bool{}, map[string]bool{}}
	var visit func(syntax.Node) bool
	visit = func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.ParamExp:
			u.reads[node.Param.Value] = u.reads[node.Param.Value] || !u.sets[node.Param.Value]
		case *syntax.ArithmExp:
			syntax.Walk(node.X, func(node syntax.Node) bool {
				if word, ok := node.(*syntax.Word); ok && !u.sets[word.Lit()] {
					u.reads[word.Lit()] = true
				}
				return true
			})
		case *syntax.Assign:
			if node.Value != nil {
				syntax.Walk(node.Value, visit)
			}
			u.sets[node.Name.Value] = true
			return false
		case *syntax.WordIter:
			u.sets[node.Name.Value] = true
		case *syntax.CallExpr:
			if len(node.Args) > 0 && node.Args[0].Lit() == "read" {
				for _, arg := range node.Args[1:] {
					u.sets[arg.Lit()] = true
				}
			}
		}
		return true
	}
	syntax.Walk(function.Body, visit)
	maps.DeleteFunc(u.reads, func(name string, read bool) bool { return !read || !sharedName.MatchString(name) })
	return u
}

// Shell variables are global, so each function has a line with those that it shares.
func TestTheListsOfVariablesAreCurrent(t *testing.T) {
	generated := regexp.MustCompile(`(?m)^# (Reads|Sets): .*\n`)
	texts, uses, shared := map[string]string{}, map[string]map[uint]use{}, map[string]bool{}
	for _, path := range must(filepath.Glob("../*/*.sh")) {
		texts[path], uses[path] = generated.ReplaceAllString(string(must(os.ReadFile(path))), ""), map[uint]use{}
		for _, statement := range must(syntax.NewParser().Parse(strings.NewReader(texts[path]), path)).Stmts {
			if function, ok := statement.Cmd.(*syntax.FuncDecl); ok {
				uses[path][function.Pos().Line()] = useOf(function)
				maps.Copy(shared, useOf(function).reads)
			}
		}
	}
	// Every command sets the first, and the second is a constant.
	shared["out"], shared["newline"] = false, false
	list := func(label string, names map[string]bool) []string {
		if kept := slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(name string) bool { return !shared[name] }); len(kept) > 0 {
			return []string{label + ": " + strings.Join(kept, " ") + "."}
		}
		return nil
	}
	for path, text := range texts {
		var want strings.Builder
		for i, line := range strings.SplitAfter(text, "\n") {
			u := uses[path][uint(i+1)]
			if parts := slices.Concat(list("Reads", u.reads), list("Sets", u.sets)); len(parts) > 0 {
				want.WriteString("# " + strings.Join(parts, " ") + "\n")
			}
			want.WriteString(line)
		}
		if *update {
			must(0, os.WriteFile(path, []byte(want.String()), 0o600))
		} else if diff := cmp.Diff(want.String(), string(must(os.ReadFile(path)))); diff != "" {
			t.Errorf("%s: run make generate:\n%s", path, diff)
		}
	}
}
