package connect

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/shell"
)

// commandLine is "restore" with its flags parsed, beside commands that take other flags.
type commandLine struct {
	*cobra.Command
	sh      *shell.Shell
	kube    *Kube
	proxmox *Proxmox
}

func parse(t *testing.T, args string, env map[string]string) commandLine {
	t.Helper()
	c := commandLine{Command: &cobra.Command{Use: "restore"}}
	c.sh = shell.New(nil, io.Discard, io.Discard, func(name string) (string, bool) { return env[name], env[name] != "" })
	c.kube, c.proxmox = AddKubeFlags(c.Command), AddProxmoxFlags(c.Command)
	c.proxmox.AddRegionFlag(c.Command)
	hosts := pflag.NewFlagSet("hosts", pflag.ContinueOnError)
	hosts.StringToString("host", nil, "")
	Add(c.Command, hosts)
	c.Flags().Bool("latest", false, "")

	apply, systemd := &cobra.Command{Use: "apply"}, &cobra.Command{Use: "systemd"}
	AddKubeFlags(apply)
	for _, cmd := range []*cobra.Command{apply, c.Command} {
		shell.AddFileFlag(cmd, new(string))
		Mark(cmd.Flag("filename"))
	}
	systemd.Flags().String("kubeconfig", "", "a path on another machine")
	doctor := &cobra.Command{Use: "doctor"}
	AddKubeFlags(doctor)
	shell.Root(c.sh, c.Command, apply, doctor, shell.Parent("manifests", "", "", systemd))
	if err := c.ParseFlags(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	return c
}

func writeKubeconfig(t *testing.T, name string) {
	t.Helper()
	config := strings.ReplaceAll(`{current-context: NAME, contexts: [{name: NAME, context: {cluster: NAME, user: NAME}}],
clusters: [{name: NAME, cluster: {server: "https://NAME.example.com"}}], users: [{name: NAME, user: {token: t}}]}`, "NAME", name)
	if err := os.WriteFile(name, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestPrintedCommandsReachTheSameCluster(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	writeKubeconfig(t, "lab")
	writeKubeconfig(t, "stage")
	env := map[string]string{"KUBECONFIG": "lab" + string(filepath.ListSeparator) + "stage"}
	for _, tt := range []struct{ name, args, target, kubectl, restore, other string }{
		{
			name: "the current context is named, with its file", args: "-n shop --latest",
			target:  "Cluster: context lab, server https://lab.example.com",
			kubectl: "--context=lab --kubeconfig=DIR/lab",
		},
		{
			name: "another context", args: "--context stage",
			target:  "Cluster: context stage, server https://stage.example.com",
			kubectl: "--context=stage --kubeconfig=DIR/stage",
		},
		{
			name: "a context that is put together from two files", args: "--cluster stage",
			target:  "Cluster: context lab, server https://stage.example.com",
			kubectl: "--cluster=stage --context=lab",
		},
		{
			name: "secrets are left out", args: "--kubeconfig stage --token hush --server https://me:hush@192.0.2.1 --as ops",
			target:  "Cluster: context stage, server https://192.0.2.1",
			kubectl: "--as=ops --context=stage --kubeconfig=DIR/stage --server=https://192.0.2.1",
			other:   "--kubeconfig=DIR/stage",
		},
		{
			name: "kubectl gets only its own flags", args: "--region east --host b=2,a=1 --proxmox-insecure --proxmox-endpoint x,y --proxmox-token-file t",
			target:  "Cluster: context lab, server https://lab.example.com",
			kubectl: "--context=lab --kubeconfig=DIR/lab",
			restore: "--context=lab --host=a=1 --host=b=2 --kubeconfig=DIR/lab --proxmox-endpoint=x --proxmox-endpoint=y --proxmox-insecure --proxmox-token-file=DIR/t --region=east",
		},
	} {
		t.Run(tt.name, func(t *testing.T) {
			c := parse(t, tt.args, env)
			cluster, err := c.kube.Cluster(c.sh)
			if err != nil {
				t.Fatal(err)
			}
			for got, want := range map[string]string{
				strings.Join(cluster.Commands.OtherClusterFlags, " "): tt.other,
				cluster.String():                             tt.target,
				cluster.Commands.Kubectl("get", "pv"):        "kubectl get pv " + tt.kubectl,
				cluster.Commands.Plugin("restore", "x"):      "kubectl pve restore x " + cmp.Or(tt.restore, tt.kubectl),
				cluster.Commands.Plugin("manifests systemd"): "kubectl pve manifests systemd",
			} {
				if got = strings.ReplaceAll(got, dir, "DIR"); got != want {
					t.Errorf("got  %s\nwant %s", got, want)
				}
			}
		})
	}

	t.Run("a Cluster file stands in for the context", func(t *testing.T) {
		commands := ClusterCommands(parse(t, "-f cluster.yaml", nil).Command, "lab")
		got := strings.Join([]string{commands.Plugin("apply"), commands.Plugin("doctor"), commands.Kubectl("get", "nodes")}, "; ")
		if want := "kubectl pve apply -f " + dir + "/cluster.yaml; kubectl pve doctor --context=admin@lab; kubectl get nodes --context=admin@lab"; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

func TestRegionChoosesAmongTheDriversConnections(t *testing.T) {
	const east, west = "https://east.example.com:8006/api2/json", "https://west.example.com:8006/api2/json"
	driver := &csi.Installation{Config: csi.Config{Clusters: []csi.Connection{
		{Region: "east", URL: east, TokenID: "csi", TokenSecret: "east"},
		{Region: "west", URL: west, TokenID: "csi", TokenSecret: "west", Insecure: true},
	}}}
	mine := map[string]string{envEndpoint: "https://east.example.com:8006", envToken: "mine"}
	for _, tt := range []struct {
		name, args string
		env        map[string]string
		findErr    error
		want       string
	}{
		{name: "the flag alone", args: "--region west", want: "west [" + west + "] csi=west insecure=true"},
		{name: "a certificate check that is asked for", args: "--region west --proxmox-insecure=false", want: "west [" + west + "] csi=west insecure=false"},
		{name: "the endpoint alone", env: mine, want: "east [https://east.example.com:8006] mine insecure=false"},
		{name: "another region's token stays at home", args: "--region west", env: mine, want: "west [" + west + "] csi=west insecure=true"},
		{name: "flags that disagree", args: "--region west --proxmox-endpoint " + east, want: `--proxmox-endpoint is the driver's URL for region "east", and --region asks for "west"`},
		{name: "no choice", want: "the CSI driver has several regions: east, west; choose with --region"},
		{name: "a typo", args: "--region wset", env: mine, want: `the CSI driver has no region "wset", only east, west; choose with --region`},
		{name: "an unreadable config", args: "--region far", env: mine, findErr: errors.New("forbidden"), want: "far [https://east.example.com:8006] mine insecure=false"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			c := parse(t, tt.args, tt.env)
			conn, _, region, err := c.proxmox.withDriver(c.sh, driver, tt.findErr)
			got := fmt.Sprint(err)
			if err == nil {
				token, _ := conn.Token.Resolve(spec.Lookup{Env: c.sh.LookupEnv})
				got = fmt.Sprintf("%s %s %s insecure=%t", region, conn.Endpoints, token, conn.Insecure)
			}
			if got != tt.want {
				t.Errorf("got  %s\nwant %s", got, tt.want)
			}
		})
	}
}
