package cli_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/cli"
	"github.com/kubepve/kubepve/internal/shell"
)

// Each is refused before anything is dialled: there is no cluster in this environment.
func TestAFlagThatWouldBeIgnoredIsRefused(t *testing.T) {
	const cluster, csi = "../../../../examples/minimal.yaml", "../../../../examples/existing-cluster.yaml"
	for line, want := range map[string]string{
		"apply -f " + cluster + " --context stage --yes":                 "--context has no effect with a Cluster file",
		"plan -f " + cluster + " --kubeconfig k -n shop":                 "--kubeconfig, --namespace have no effect with a Cluster file",
		"apply -f " + csi + " -n shop":                                   "--namespace has no effect with a ProxmoxCSI file",
		"kubeconfig -f " + cluster + " --proxmox-insecure":               "unknown flag: --proxmox-insecure",
		"kubeconfig -f " + cluster + " --group devs":                     "--group has no effect without --user",
		"talosconfig -f " + cluster + " --talosconfig t":                 "--talosconfig has no effect without --merge",
		"kubeconfig -f " + cluster + " --lifetime 0":                     "--lifetime must be more than zero",
		"init --pveum 9 --name stage":                                    "--name has no effect with --pveum",
		"snapshot create data --scale":                                   "--scale has no effect without --quiesce",
		"snapshot prune data --keep-last 1 --metrics-job j":              "--metrics-job has no effect without --pushgateway",
		"restore data --latest --to copy --delete-unmanaged":             "--delete-unmanaged has no effect with --to",
		"doctor --max-detaches 9":                                        "--max-detaches has no effect without --fix",
		"doctor --no-ssh --ssh-user root":                                "--ssh-user has no effect with --no-ssh",
		"volumes --by node -n shop":                                      "[by namespace] were all set",
		"restore data --latest --context EMPTY":                          "the argument after --context is empty",
		"restore data --latest --to=":                                    "--to is empty",
		"restore --all --latest --exclude-claim a --exclude-claim EMPTY": "the argument after --exclude-claim is empty",
		"snapshot prune EMPTY --keep-last 1":                             "the argument after prune is empty",
	} {
		args := strings.Fields(line)
		for i := range args {
			args[i] = strings.TrimPrefix(args[i], "EMPTY")
		}
		var out bytes.Buffer
		env := map[string]string{"KUBECONFIG": "absent"}
		sh := shell.New(strings.NewReader(""), &out, &out, func(name string) (string, bool) { return env[name], env[name] != "" })
		if code := cli.Run(t.Context(), sh, args); code != 1 || !strings.Contains(out.String(), want) {
			t.Errorf("%s: exit %d, and no %q in:\n%s", line, code, want, &out)
		}
	}
}
