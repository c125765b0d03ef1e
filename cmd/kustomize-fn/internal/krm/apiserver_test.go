package krm_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/existing"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/sandbox/controlplane"
	"github.com/kubepve/kubepve/test/testenv"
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
		return kubectl(t, manifests, "apply", "--server-side", "--validate=strict", "-f", "-")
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
	t.Run("kubectl pve apply and kustomize take turns without a conflict", func(t *testing.T) {
		sb := sandbox.New(t, sandbox.Options{Hosts: 1})
		must(t, sb.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100, Config: map[string]string{"name": "w1"}}))
		apply(t, "kind: Node\napiVersion: v1\nmetadata: {name: w1}\n").clean(t)
		pveApply := func(file string) *existing.Plan {
			t.Helper()
			parsed, err := spec.ParseProxmoxCSI("file.yaml", []byte(file))
			must(t, err)
			pve := &parsed.Spec.Proxmox
			pve.Endpoints, pve.CAFile, pve.Token = sb.Endpoints, sb.CAFile, spec.Literal(sb.Token)
			cluster, err := existing.New(parsed, plane.Config, existing.Options{})
			must(t, err)
			plan, err := cluster.Plan(t.Context())
			must(t, err)
			_, err = cluster.Apply(t.Context(), plan)
			must(t, err)
			return plan
		}
		const pending = "apply the function's output"
		file := csiFile(restoreAndSnapshots, "driverToken: {create: true}", "namespace: {labels: {team: red}}", "function: {output: none}")
		plan := pveApply(file)
		equal(t, fmt.Sprint(plan.Steps), "[update node w1 create token csi]")
		contains(t, fmt.Sprint(plan.Warnings), pending)
		// A restore installs the fence if it is missing, and so does a Cluster's apply.
		must(t, fence.Install(t.Context(), plane.Config))
		apply(t, build(t, file)).clean(t)

		file = strings.NewReplacer("14d", "7d", "team: red", "team: blue").Replace(file)
		apply(t, build(t, file)).clean(t)
		if plan = pveApply(file); len(plan.Steps) > 0 || strings.Contains(fmt.Sprint(plan.Warnings), pending) {
			t.Errorf("apply still has %v to do, and warns of %v", plan.Steps, plan.Warnings)
		}
		kubectl(t, "", "delete", "secret", "-n", "csi-proxmox", driver).clean(t) // from here on the function writes it
	})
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
