package krm_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/fn/framework"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubepve/kubepve/cmd/kustomize-fn/internal/krm"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/test/sandbox/charts"
)

// TestMain lets kustomize run this binary as the function, which saves linking another.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "kustomize-fn" {
		os.Exit(krm.Run(context.Background(), shell.New(os.Stdin, os.Stdout, os.Stderr, os.LookupEnv), os.Args[1:]))
	}
	os.Exit(m.Run())
}

const header = `apiVersion: kubepve.dev/v1alpha1
kind: %s
metadata:
  name: lab
  annotations:
    config.kubernetes.io/function: "exec: {path: kustomize-fn}"
spec:
`

// csiFile returns a ProxmoxCSI file with a default and an encrypted class, and more lines of its spec.
func csiFile(more ...string) string {
	return fmt.Sprintf(header, "ProxmoxCSI") + indent(`proxmox: {endpoints: [pve.example.com], region: lab}
delivery: external
storageClasses:
- {name: fast, storage: local-lvm, default: true, autoResize: true}
- {name: vault, storage: local-lvm, encrypted: true}
encryption: {externalSecret: {store: bao, key: luks, property: passphrase}}
`+strings.Join(more, "\n"))
}

func clusterFile(more ...string) string {
	return fmt.Sprintf(header, "Cluster") + indent(`proxmox: {endpoints: [pve.example.com]}
talos: {version: v1.13.9}
kubernetes: {version: 1.34.3, scheduleOnControlPlanes: true, endpoint: {vip: 192.0.2.10}}
pools: [{name: cp, role: controlplane, count: 3, cpu: 2, memory: 4Gi, disk: {storage: local-lvm, size: 32Gi}}]
storageClasses: [{name: fast, storage: local-lvm, default: true}]
`+strings.Join(more, "\n"))
}

// allExternal leaves every add-on of a Cluster to GitOps.
func allExternal(repository string) string {
	const external = "{delivery: external}"
	return fmt.Sprintf("addons: {chartRepository: %q, cilium: %s, talosCCM: %[2]s, proxmoxCCM: %[2]s, csi: %[2]s}", repository, external)
}

const restoreAndSnapshots = `restore: {serviceAccount: pvc-restore}
snapshots: {image: registry.example.com/kubepve:1, keepWithin: 14d}
backups: {image: registry.example.com/kubepve:1, keepDaily: 7, repository: /repository, repositoryClaim: nfs}`

func chartRepository(t *testing.T) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(charts.Handler())
	t.Cleanup(server.Close)
	return server
}

func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.Trim(text, "\n"), "\n", "\n  ") + "\n"
}

func resourceList(config string, items ...string) string {
	var list strings.Builder
	list.WriteString("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n")
	for _, item := range items {
		list.WriteString("-" + indent(item)[1:])
	}
	return list.String() + "functionConfig:\n" + indent(config)
}

// outcome is what one run of the function gave.
type outcome struct {
	code           int
	stdout, stderr string
}

// call runs the function with no other environment than the NAME=value pairs and a cache.
func call(tb testing.TB, input string, env ...string) outcome {
	tb.Helper()
	env = append(env, "KUBEPVE_CACHE="+tb.TempDir())
	lookup := func(name string) (string, bool) {
		for _, pair := range env {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value, true
			}
		}
		return "", false
	}
	var stdout, stderr bytes.Buffer
	code := krm.Run(tb.Context(), shell.New(strings.NewReader(input), &stdout, &stderr, lookup), nil)
	return outcome{code, stdout.String(), stderr.String()}
}

// doNothing runs a function that only reads and writes its input.
func doNothing(tb testing.TB, input string) string {
	tb.Helper()
	var stdout bytes.Buffer
	must(tb, framework.Execute(framework.ResourceListProcessorFunc(func(*framework.ResourceList) error { return nil }),
		&kio.ByteReadWriter{Reader: strings.NewReader(input), Writer: &stdout, KeepReaderAnnotations: true}))
	return stdout.String()
}

// clean requires that the run succeeded and had nothing to say.
func (o outcome) clean(tb testing.TB) outcome {
	tb.Helper()
	if o.code != 0 || o.stderr != "" {
		tb.Fatalf("exit %d:\n%s", o.code, o.stderr)
	}
	return o
}

// said requires an exit code, and each part on standard error.
func (o outcome) said(t *testing.T, code int, parts ...string) outcome {
	t.Helper()
	if o.code != code {
		t.Errorf("exit %d, want %d:\n%s", o.code, code, o.stderr)
	}
	contains(t, o.stderr, parts...)
	return o
}

func (o outcome) items(t *testing.T) []*yaml.RNode {
	t.Helper()
	items, err := kio.FromBytes([]byte(o.stdout))
	must(t, err)
	return items
}

// names lists the items of the given kinds as Kind/name.
func (o outcome) names(t *testing.T, kinds ...string) []string {
	t.Helper()
	var names []string
	for _, item := range o.items(t) {
		for _, kind := range kinds {
			if item.GetKind() == kind {
				names = append(names, kind+"/"+item.GetName())
			}
		}
	}
	return names
}

// has requires the values of an item's fields, whose paths are split at spaces. A missing field is "".
func (o outcome) has(t *testing.T, id string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for path := range want {
		got[path] = o.value(t, id, path)
	}
	equal(t, got, want)
}

func (o outcome) value(t *testing.T, id, path string) string {
	t.Helper()
	for _, item := range o.items(t) {
		if item.GetKind()+"/"+item.GetName() == id {
			field, err := item.Pipe(yaml.Lookup(strings.Fields(path)...))
			must(t, err)
			return yaml.GetValue(field)
		}
	}
	t.Fatalf("no %s in:\n%s", id, o.stdout)
	return ""
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

// object returns a resource on one line. Its metadata starts with its name.
func object(apiVersion, kind, metadata, body string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", apiVersion, kind, metadata, body)
}

func claim(metadata, spec string) string {
	return object("v1", "PersistentVolumeClaim", metadata, "spec: {"+spec+"}")
}

const mountsData = "template: {spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}"

// app returns a workload that mounts the claim "data".
func app(kind, metadata, spec string) string {
	return object("apps/v1", kind, metadata, "spec: {"+mountsData+", "+spec+"}")
}
