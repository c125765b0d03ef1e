// Package krm is kustomize-fn: a generator, a transformer and a validator whose
// configuration is a Cluster or a ProxmoxCSI file.
//
// It calls neither Proxmox nor a cluster, and the same input gives the same bytes.
package krm

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/fn/framework"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/internal/shell"
)

const usage = `kustomize-fn is a KRM function: it reads a ResourceList on standard input and
writes one to standard output. Give a ProxmoxCSI or Cluster file the annotation

  config.kubernetes.io/function: "exec: {path: kustomize-fn}"

and list it in kustomization.yaml: under generators to generate, and under
transformers to transform and validate. Then run

  kustomize build --enable-alpha-plugins --enable-exec DIR

Without --enable-exec, kustomize skips the function and says nothing.
`

// The values of spec.function.role.
const (
	roleAuto        = "auto"
	roleGenerator   = "generator"
	roleTransformer = "transformer"
	roleValidator   = "validator"
)

// Run is the whole program, and returns its exit code.
func Run(ctx context.Context, sh *shell.Shell, args []string) int {
	switch {
	case len(args) == 1 && slices.Contains([]string{"-h", "--help", "help"}, args[0]):
		fmt.Fprint(sh.Out, usage)
		return 0
	case len(args) > 0:
		fmt.Fprintf(sh.Err, "kustomize-fn: error: unexpected argument %q\n\n%s", args[0], usage)
		return 1
	case shell.IsTerminal(sh.In):
		fmt.Fprint(sh.Err, usage)
		return 1
	}

	fn := function{lookup: spec.Lookup{Env: sh.LookupEnv, SOPS: spec.SOPSProgram(ctx)}, charts: &chart.Loader{CacheDir: sh.ChartCache()}}
	var found report
	err := execute(sh.In, sh.Out, func(list *framework.ResourceList) {
		fn.process(ctx, list, &found)
		list.Results = found.results
	})

	// kustomize never shows results, but it passes standard error on.
	found.print(sh.Err)
	if err != nil {
		fmt.Fprintf(sh.Err, "kustomize-fn: error: %v\n", err)
		return 1
	}
	return found.results.ExitCode()
}

// function holds what the function needs from outside its input.
type function struct {
	lookup spec.Lookup
	charts *chart.Loader
}

func (f function) process(ctx context.Context, list *framework.ResourceList, found *report) {
	file, ok := f.readConfig(list.FunctionConfig, found)
	if !ok {
		return
	}
	// kustomize does not say under which heading it found the function. It
	// gives a generator nothing but the function's own configuration.
	role := file.function.Role
	if role == roleAuto && !slices.ContainsFunc(list.Items, isResource) {
		role = roleGenerator
	}
	if role == roleGenerator {
		generated := toNodes(f.generate(ctx, file), file)
		if readBuild(generated, file).validate(); !found.failed() {
			list.Items = merge(list.Items, generated, file)
		}
		return
	}
	build := readBuild(list.Items, file)
	if role != roleValidator {
		build.transform(file.function.Claims)
	}
	if role != roleTransformer {
		build.validate()
	}
}

func isResource(item *yaml.RNode) bool {
	kind := item.GetKind()
	return item.GetApiVersion() != spec.APIVersion || (kind != spec.KindCluster && kind != spec.KindProxmoxCSI)
}
