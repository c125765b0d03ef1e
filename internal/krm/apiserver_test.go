package krm_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/internal/sandbox/controlplane"
	"github.com/kubepve/kubepve/internal/testenv"
)

func TestTheAPIServerAcceptsEveryOutputStrictly(t *testing.T) {
	t.Parallel()
	program := testenv.Tool(t, "kubectl")
	if err := controlplane.Installed(); err != nil {
		testenv.Missing(t, err)
	}
	plane, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir(), APIOnly: true})
	must(t, err)
	t.Cleanup(plane.Close)
	cache := t.TempDir()
	kubectl := func(t *testing.T, input string, args ...string) outcome {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, append(args, "--kubeconfig", plane.Kubeconfig, "--cache-dir", cache)...)
		cmd.Stdin = strings.NewReader(input)
		return execute(t, cmd)
	}
	apply := func(t *testing.T, manifests string) outcome {
		t.Helper()
		return kubectl(t, manifests, "apply", "--server-side", "--force-conflicts", "--validate=strict", "-f", "-")
	}
	apply(t, publishedKinds(t)+"kind: Namespace\napiVersion: v1\nmetadata: {name: gitops}\n").clean(t)
	kubectl(t, "", "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all").clean(t)

	repository := chartRepository(t).URL
	build := func(t *testing.T, file string) string {
		t.Helper()
		return kustomize(t, "--enable-exec", writeFiles(t, map[string]string{
			"kustomization.yaml": "generators: [file.yaml]", "file.yaml": file, "token": "csi@pve!k8s=secret",
		})).clean(t).stdout
	}
	cluster := func(output string) string {
		return clusterFile(allExternal(repository), "function: {namespace: gitops, output: "+output+"}")
	}
	storage := csiFile(restoreAndSnapshots, "chart: {repository: "+repository+"}", "driverToken: {value: {file: token}}", "function: {writeSecrets: true}")
	for _, c := range []struct{ name, file, want string }{
		{"ProxmoxCSI as manifests", storage, "cronjob.batch/kubepve-snapshot"},
		{"Cluster as manifests", cluster("manifests"), "daemonset.apps/cilium"},
		{"Cluster for Flux", cluster("flux"), "helmrelease.helm.toolkit.fluxcd.io/" + driver},
		{"Cluster for Argo CD", cluster("argocd"), "application.argoproj.io/" + driver},
		{"Cluster as values", cluster("values"), "configmap/cilium-values"},
	} {
		t.Run(c.name, func(t *testing.T) {
			contains(t, apply(t, build(t, c.file)).said(t, 0).stdout, c.want+" serverside-applied")
		})
	}
	t.Run("a misspelt field would have been refused", func(t *testing.T) {
		apply(t, strings.ReplaceAll(build(t, cluster("flux")), "storageNamespace:", "storeNamespace:")).said(t, 1, "storeNamespace")
	})
}

// publishedKinds returns a resource definition for each kind that belongs to another project.
func publishedKinds(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/published-fields.yaml")
	must(t, err)
	var kinds []struct {
		APIVersion, Kind string
		Spec             any
	}
	must(t, yaml.Unmarshal(data, &kinds))
	var definitions strings.Builder
	for _, k := range kinds {
		group, version, _ := strings.Cut(k.APIVersion, "/")
		plural := strings.Replace(strings.ToLower(k.Kind)+"s", "ys", "ies", 1)
		definition, err := yaml.Marshal(tree{
			"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": tree{"name": plural + "." + group},
			"spec": tree{
				"group": group, "scope": "Namespaced", "names": tree{"kind": k.Kind, "plural": plural},
				"versions": []tree{{"name": version, "served": true, "storage": true, "schema": tree{"openAPIV3Schema": schema(tree{"spec!": k.Spec})}}},
			},
		})
		must(t, err)
		definitions.WriteString(string(definition) + "---\n")
	}
	return definitions.String()
}

type tree = map[string]any

func schema(field any) tree {
	switch field := field.(type) {
	case []any:
		return tree{"type": "array", "items": schema(field[0])}
	case tree:
		properties, required := tree{}, []string{}
		for name, below := range field {
			name, needed := strings.CutSuffix(name, "!")
			properties[name] = schema(below)
			if needed {
				required = append(required, name)
			}
		}
		return tree{"type": "object", "properties": properties, "required": required}
	}
	switch word, _ := field.(string); {
	case word == "anything":
		return tree{"type": "object", "x-kubernetes-preserve-unknown-fields": true}
	case word == "duration":
		return tree{"type": "string", "pattern": `^([\d.]+(h|m|s|ms))+$`}
	case word == "url":
		return tree{"type": "string", "pattern": `^(https?|oci)://`}
	case strings.Contains(word, "|"):
		return tree{"type": "string", "enum": strings.Split(word, "|")}
	default:
		return tree{"type": word}
	}
}
