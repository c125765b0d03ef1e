package krm_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/testenv"
)

const example = "../../../../examples/kustomize"

func execute(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(t, err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// kustomize runs the real kustomize build, with the function on PATH and an empty cache.
func kustomize(t *testing.T, args ...string) outcome {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "kustomize"), append([]string{"build", "--enable-alpha-plugins"}, args...)...)
	self, err := os.Executable()
	must(t, err)
	bin := t.TempDir()
	must(t, os.Symlink(self, filepath.Join(bin, "kustomize-fn")))
	// The race detector would otherwise wait a second at each exit.
	cmd.Env = []string{"PATH=" + bin, "KUBEPVE_CACHE=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	return execute(t, cmd)
}

func TestTheExampleBuildsOffline(t *testing.T) {
	t.Parallel()
	got := kustomize(t, "--enable-exec", example).clean(t)
	equal(t, got.names(t, "StorageClass", "HelmRelease", "ProxmoxCSI"), []string{"StorageClass/proxmox", "StorageClass/proxmox-encrypted", "HelmRelease/" + driver})
	got.has(t, "PersistentVolumeClaim/notes", map[string]string{className: "proxmox-encrypted", resize + "storage_limit": "100Gi"})
	equal(t, strings.Contains(got.stdout, "config.kubernetes.io"), false)
}

// The manual warns of this, and should stop when it is no longer true.
func TestKustomizeSkipsTheFunctionWithoutEnableExec(t *testing.T) {
	t.Parallel()
	equal(t, kustomize(t, example).clean(t).names(t, "StorageClass", "Deployment"), []string{"Deployment/notes"})
}

func TestKustomizeRendersAClustersAddons(t *testing.T) {
	t.Parallel()
	got := kustomize(t, "--enable-exec", writeFiles(t, map[string]string{
		"kustomization.yaml": "generators: [cluster.yaml]",
		"cluster.yaml":       clusterFile(allExternal(chartRepository(t).URL)),
	})).clean(t)
	contains(t, strings.Join(got.names(t, "DaemonSet", "Deployment", "StorageClass"), " "),
		"DaemonSet/cilium", "/talos-cloud-controller-manager", "/proxmox-cloud-controller-manager", "/"+driver+"-node", "StorageClass/fast")
}

func TestWhatKustomizeMayHaveRespeltIsNotPassedInSilence(t *testing.T) {
	t.Parallel()
	got := kustomize(t, "--enable-exec", writeFiles(t, map[string]string{
		"kustomization.yaml": "generators: [storage.yaml]",
		"storage.yaml": csiFile(`namespace: {labels: {v: 1.30, w: 010, fine: "1.30"}}`, "function: {output: none, claims: []}", "nodeLabels: {}",
			`values: {tag: 1.30, day: 2026-01-02, fine: ["1.30", "2026-01-02", 3, null]}`),
	})).said(t, 1,
		"error: ProxmoxCSI lab: spec.namespace.labels.v: want text, got a bare number",
		"error: ProxmoxCSI lab: spec.namespace.labels.w: want text, got a bare number",
		"warning: ProxmoxCSI lab: spec.values.tag: this arrives as the number 1.3,",
		"warning: ProxmoxCSI lab: spec.values.day: this arrives as 2026-01-02T00:00:00Z,")
	equal(t, strings.Count(got.stderr, "ProxmoxCSI lab: "), 4)
}

func TestKustomizeStopsAndShowsWhatTheValidatorFound(t *testing.T) {
	t.Parallel()
	got := kustomize(t, "--enable-exec", writeFiles(t, map[string]string{
		"kustomization.yaml": "{namespace: shop, namePrefix: eu-, resources: [app.yaml], replicas: [{name: web, count: 2}], validators: [storage.yaml]}",
		"storage.yaml":       csiFile(),
		"app.yaml":           app("Deployment", "web", "replicas: 1") + "\n---\n" + claim("data", "accessModes: [ReadWriteOnce]"),
	})).said(t, 1, "error: Deployment shop/eu-web: spec.replicas: 2 replicas would share the ReadWriteOnce claim eu-data")
	equal(t, got.stdout, "")
}

func TestReferencesAreFollowedThroughKustomizesRenaming(t *testing.T) {
	t.Parallel()
	autoscaler := object("autoscaling/v2", "HorizontalPodAutoscaler", "load", "spec: {maxReplicas: 2, scaleTargetRef: {kind: Deployment, name: web}}")
	got := kustomize(t, "--enable-exec", writeFiles(t, map[string]string{
		"kustomization.yaml":      "{resources: [eu, us], transformers: [storage.yaml]}",
		"storage.yaml":            csiFile(),
		"base/kustomization.yaml": "resources: [app.yaml]",
		"base/app.yaml":           app("Deployment", "web", "strategy: {type: Recreate}") + "\n---\n" + claim("data", "accessModes: [ReadWriteOnce]"),
		"eu/kustomization.yaml":   "{namePrefix: eu-, resources: [../base]}",
		"us/kustomization.yaml":   "{namePrefix: us-, resources: [../base, load.yaml]}",
		"us/load.yaml":            autoscaler,
	})).said(t, 1, "Deployment us-web: spec.replicas: HorizontalPodAutoscaler us-load may have 2 replicas share the ReadWriteOnce claim us-data")
	equal(t, strings.Contains(got.stderr, "eu-"), false)
}

// kustomize takes its own rewriting of the resources for a change by the
// validator, unless they have been through a function before. The manual says so.
func TestAValidatorPassesWhereTheManualSaysToListIt(t *testing.T) {
	t.Parallel()
	build := func(lists string) outcome {
		return kustomize(t, "--enable-exec", writeFiles(t, map[string]string{
			"kustomization.yaml": "{resources: [app.yaml], " + lists + "}",
			"check.yaml":         csiFile("function: {role: validator}"),
			"app.yaml":           claim("data", "accessModes: [ReadWriteOnce]"),
		}))
	}
	untouched := build("").clean(t).stdout
	equal(t, build("transformers: [check.yaml]").clean(t).stdout, untouched)
	equal(t, build("transformers: [check.yaml], validators: [check.yaml]").clean(t).stdout, untouched)
	build("validators: [check.yaml]").said(t, 1, "validator shouldn't modify the resource map")
}
