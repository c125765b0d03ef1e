package nodeconfig_test

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/test/sopstest"
)

// patched returns a cluster with one patch file, and the variable X.
func patched(t *testing.T, patch, value string) *rig {
	r := cluster(t, "patches: [patch.yaml]", "", "")
	r.file.Variables = map[string]spec.Variable{"X": {SecretSource: spec.Literal(value)}}
	r.write("patch.yaml", patch)
	return r
}

func TestAVariablesValueStaysText(t *testing.T) {
	t.Parallel()
	const patch = `machine:
  env:
    PLAIN: ${X}
    WITHIN: 'a ${X} $${X} ${HOME} $${HOME}'
cluster:
  inlineManifests:
    - name: a
      contents: |
        kind: Secret
        stringData:
          password: ${X}
---
- {op: add, path: /machine/env/ADDED, value: "${X}"}
`
	for _, value := range []string{"010", "true", "null", "1.30", `a: b # "c" 'd' \e`, "x\n  y: z\n", "*a", "${X}", " é "} {
		r := patched(t, patch, value)
		cfg := r.load(r.controlPlane())
		equal(t, "environment", cfg.RawV1Alpha1().MachineConfig.Env(), map[string]string{"PLAIN": value, "ADDED": value, "WITHIN": "a " + value + " ${X} ${HOME} $${HOME}"})
		var secret map[string]any
		equal(t, "error", yaml.Unmarshal([]byte(cfg.Cluster().InlineManifests()[0].Contents()), &secret), nil)
		equal(t, "manifest", secret, map[string]any{"kind": "Secret", "stringData": map[string]any{"password": value}})
	}
}

func TestAnUndeclaredVariableInACredentialIsRefused(t *testing.T) {
	t.Parallel()
	for patch, where := range map[string]string{
		"machine: {registries: {config: {r.example.com: {auth: {password: '${NO}'}}}}}":                    "auth.password has ${NO}, which is not declared",
		"{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r, username: u, password: 'a${NO}'}":       "password has ${NO}",
		"{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r, username: u, password: '${X:-other}'}":  "write it plainly",
		"{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r, username: u, password: $NO_SUCH}":       "write ${NO_SUCH}",
		"{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: t, environment: ['TS_AUTHKEY=${NO}']}": "environment has ${NO}",
		"machine: {env: {https_proxy: 'http://me:${NO}@proxy.example.com'}}":                               "https_proxy has ${NO}",
		`[{"op": "add", "path": "\/machine/env", "value": {"API_TOKEN": "${NO}"}}]`:                        "machine.env.API_TOKEN has ${NO}",
		`machine: {files: [{path: /var/a.toml, op: create, content: "[a]\n  password = \"${NO}\"\n"}]}`:    "files.content has ${NO}",
		`cluster: {inlineManifests: [{name: a, contents: "kind: Secret\nstringData:\n  a: ${NO}\n"}]}`:     "stringData.a has ${NO}",
	} {
		r := patched(t, patch, "x")
		if _, err := r.try(r.controlPlane()); !strings.Contains(fmt.Sprint(err), where) || !strings.Contains(fmt.Sprint(err), "cluster.yaml:6: spec.talos.patches[0]") {
			t.Errorf("%s: got %v, want %s", patch, err, where)
		}
	}
	r := cluster(t, "extensionServices: [{name: tailscale, environment: {TS_AUTHKEY: '${NO}'}}]", "", "")
	if _, err := r.try(r.worker()); !strings.Contains(fmt.Sprint(err), "TS_AUTHKEY has ${NO}") {
		t.Errorf("got %v", err)
	}
}

func TestAManifestsURLTakesVariables(t *testing.T) {
	t.Parallel()
	r := patched(t, "machine: {env: {A: b}}", "hunter2")
	r.file.Kubernetes.ExtraManifests = []string{"https://example.com/a.yaml?token=${X}"}
	equal(t, "the URL", r.load(r.controlPlane()).Cluster().ExtraManifestURLs(), []string{"https://example.com/a.yaml?token=hunter2"})
	equal(t, "a message", nodeconfig.ReadInputs(r.file, r.in.Lookup).Text("token=hunter2"), "token=(hidden)")
	r.file.Kubernetes.ExtraManifests = []string{"https://example.com/a.yaml?token=${NO}"}
	if _, err := r.try(r.controlPlane()); !strings.Contains(fmt.Sprint(err), "extraManifests has ${NO}") {
		t.Errorf("got %v", err)
	}
}

func TestAScriptKeepsItsOwnVariables(t *testing.T) {
	t.Parallel()
	for _, script := range []string{
		"#!/bin/sh\ncat <<EOF\npassword: ${PASSWORD}\nEOF\n", "TOKEN=${TOKEN:-none}\ncurl https://u:${PASSWORD}@example.com $1 $$ $${PID}\n", "login --password=${PASSWORD}",
	} {
		r := patched(t, fmt.Sprintf(`machine:
  files: [{path: /var/run.sh, op: create, permissions: 0o755, content: %q}]
  pods: [{kind: Pod, spec: {containers: [{command: [sh, -c, %[1]q]}]}}]
  env: {API_TOKEN: "$${KEPT}", OTHER: "${X}"}
`, script), "x")
		machine := r.load(r.worker()).RawV1Alpha1().MachineConfig
		equal(t, "the file", machine.MachineFiles[0].FileContent, script)
		equal(t, "its mode", int(machine.MachineFiles[0].FilePermissions), 0o755)
		equal(t, "the command", strings.Contains(fmt.Sprint(machine.Pods()), script), true)
		equal(t, "an escape", machine.Env()["API_TOKEN"], "${KEPT}")
	}
}

func TestWhatSOPSHadEncryptedIsSecretAndIsNoVariable(t *testing.T) {
	t.Parallel()
	r := patched(t, "", "x")
	r.in.Lookup.SOPS = spec.SOPSProgram(t.Context())
	sopstest.Write(t, sopstest.Recipient(t), r.in.Lookup.Path("patch.yaml"), "machine: {env: {API_TOKEN: 'pa${ss}word', SHOWN: daylight}}", "--encrypted-regex", "TOKEN")
	equal(t, "the token", r.load(r.worker()).RawV1Alpha1().MachineConfig.Env()["API_TOKEN"], "pa${ss}word")
	equal(t, "a message", nodeconfig.ReadInputs(r.file, r.in.Lookup).Text("pa${ss}word in daylight"), "(hidden) in daylight")
}
