package filecmd_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/sopstest"
)

func TestValidateChecksWhatItCanWithoutTheSecrets(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sopstest.Write(t, sopstest.Recipient(t), filepath.Join(dir, "ours.yaml"), "machine: {sysctl: {a: hunter2}}")
	sopstest.Write(t, sopstest.Stranger(t), filepath.Join(dir, "theirs.yaml"), "machine: {sysctl: {a: hunter2}}")
	const subnet = `{machine: {kubelet: {nodeIP: {validSubnets: ["${X}"]}}}}`
	for _, test := range []struct {
		patch, value string
		code         int
		stderr       string
	}{
		{`{machine: {env: {TOKEN: "${X}"}}}`, "", 0, ""},
		{`{machine: {env: {TOKEN: "${Y}"}}}`, "", 1, "machine.env.TOKEN has ${Y}, which is not declared"},
		{`{machine: {env: {TOKEN: ${X}}}}`, "", 1, "put text that holds a ${VARIABLE} in quotes"},
		{`{machine: {envs: {TOKEN: "${X}"}}}`, "", 1, "unknown keys: machine.envs"},
		{subnet, "", 0, "not checked: the variable X: the environment variable X is not set"},
		{subnet, "192.0.2.0/24", 0, ""},
		{subnet, "hunter2", 1, "(hidden)"},
		{"ours.yaml", "", 1, "unknown keys: machine.sysctl"},
		{"theirs.yaml", "", 0, "no key here opens it"},
	} {
		path := writeFile(t, dir, "cluster.yaml", `apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: [pve.example.com]}
  variables: {X: {env: X}}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}, scheduleOnControlPlanes: true}
  pools: [{name: cp, role: controlplane, count: 1}]
  talos: {version: v1.13.9, patches: [`+test.patch+"]}\n")
		got := run(t, map[string]string{"X": test.value}, "", "validate", "-f", path)
		got.want(t, test.code, map[int]string{0: "holds a valid"}[test.code], test.stderr)
		if strings.Contains(got.stderr, "hunter2") {
			t.Errorf("a secret is shown: %s", got.stderr)
		}
	}
}
