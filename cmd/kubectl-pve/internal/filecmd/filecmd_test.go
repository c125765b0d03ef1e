package filecmd_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cluster/starter"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/filecmd"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

type result struct {
	code           int
	stdout, stderr string
}

func run(t *testing.T, env map[string]string, stdin string, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	sh := shell.New(strings.NewReader(stdin), &stdout, &stderr, func(name string) (string, bool) {
		value, ok := env[name]
		return value, ok
	})
	code := shell.Execute(t.Context(), sh, shell.Root(sh, filecmd.Commands(sh)...), args)
	return result{code, stdout.String(), stderr.String()}
}

// want checks the exit code, and that each stream holds the text, or is empty if the text is.
func (r result) want(t *testing.T, code int, stdout, stderr string) {
	t.Helper()
	holds := func(got, want string) bool { return strings.Contains(got, want) && (want != "" || got == "") }
	if r.code != code || !holds(r.stdout, stdout) || !holds(r.stderr, stderr) {
		t.Errorf("got exit %d\nstdout: %s\nstderr: %s\nwant exit %d, stdout with %q, stderr with %q", r.code, r.stdout, r.stderr, code, stdout, stderr)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const (
	examples      = "../../../../examples/"
	placementFile = "apiVersion: kubepve.dev/v1alpha1\nkind: Placement\nhosts: [{name: a, cpu: 1}]\ngroups: [{name: g, count: 9, cpu: 1}]\n"
)

func TestEveryExampleValidatesWithNoSecretSet(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob(examples + "*.yaml")
	if len(paths) == 0 {
		t.Fatal("found no examples")
	}
	for _, path := range paths {
		run(t, nil, "", "validate", "-f", path).want(t, 0, path+" holds a valid ", "")
	}
}

func TestValidateChecksEachKindInAFile(t *testing.T) {
	t.Parallel()
	all := readFile(t, examples+"minimal.yaml") + "---\n" + readFile(t, examples+"existing-cluster.yaml") + "---\n" + placementFile
	got := run(t, nil, all, "validate", "-f", "-")
	got.want(t, 0, "valid Cluster: 3 control planes and 3 workers, Talos 1.13.9, Kubernetes 1.34.3\n", "")
	got.want(t, 0, "valid ProxmoxCSI: 2 StorageClasses in the region homelab\n", "")
	got.want(t, 0, "valid Placement: 1 group for 1 host\n", "")

	spoilt := strings.NewReplacer("memory: 4Gi", "memory: 4", "attachmentLimit: 28", "attachmentLimit: 30", "count: 9", "count: -9").Replace(all)
	run(t, nil, spoilt, "validate", "-f", "-").want(t, 1, "", "error: 3 problems:\n")
	run(t, nil, placementFile+"---\n"+placementFile, "validate", "-f", "-").want(t, 1, "", "give each a file of its own")
	run(t, nil, "apiVersion: v1\nkind: Pod\n", "validate", "-f", "-").want(t, 1, "", `want Cluster, ProxmoxCSI or Placement, got "Pod"`)
}

func TestValidateRefusesAKubernetesThatTalosCannotRun(t *testing.T) {
	t.Parallel()
	path := writeFile(t, t.TempDir(), "c.yaml", strings.Replace(readFile(t, examples+"minimal.yaml"), "1.34.3", "1.28.0", 1))
	run(t, nil, "", "validate", "-f", path).want(t, 1, "", "c.yaml:11: spec.kubernetes.version: ")
}

func TestValidateAppliesThePatchesBesideTheFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFile(t, dir, "good.yaml", "machine: {sysctls: {a: b}}\n")
	for patch, want := range map[string]string{
		"good.yaml":                     "",
		"absent.yaml":                   "c.yaml:14: spec.pools[1].overrides[0].patches[0]: read the patch",
		"{machine: {sysctl: {a: b}}}":   "c.yaml:14",
		"{cluster: {etcd: {image: a}}}": "etcd",
	} {
		file := strings.Replace(readFile(t, examples+"minimal.yaml"), "cpu: 4,", "overrides: [{index: 3, patches: ["+patch+"]}],", 1)
		if got := run(t, nil, "", "validate", "-f", writeFile(t, dir, "c.yaml", file)); want == "" {
			got.want(t, 0, "valid Cluster", "")
		} else {
			got.want(t, 1, "", want)
			got.want(t, 1, "", "error: "+dir) // one problem, not a list
		}
	}
}

func TestInitsFilePlansUnderTheTokenThatItDescribes(t *testing.T) {
	t.Parallel()
	for _, major := range []int{8, 9} {
		env, sim := proxmoxEnv(t, proxmoxtest.Config{Version: major, Hosts: []proxmoxtest.Host{
			{Name: "pve1", Memory: 10 << 30}, {Name: "pve2", Memory: 10 << 30}, {Name: "pve3", Memory: 10 << 30},
		}})
		grants, err := starter.OperatorGrants(major)
		if err != nil {
			t.Fatal(err)
		}
		var acls []proxmoxtest.Grant
		for _, g := range grants {
			acls = append(acls, proxmoxtest.Grant{Path: g.Path, Privileges: g.Privileges})
		}
		env["PROXMOX_VE_API_TOKEN"] = sim.AddToken("kubepve@pve!operator", acls...)
		file, err := spec.ParseCluster("cluster.yaml", []byte(run(t, env, "", "init", "-f", "-", "--vip", "192.0.2.200").stdout))
		if err != nil {
			t.Fatal(err)
		}
		// Planning the add-ons would fetch their charts, and nothing may leave loopback.
		all := &file.Spec.Addons
		all.ChartRepository, file.Spec.Talos.FactoryURL = sim.URL(), sim.URL()
		for _, addon := range []*spec.Addon{&all.Cilium.Addon, &all.ProxmoxCCM, &all.TalosCCM, &all.CSI.Addon} {
			addon.Delivery = spec.DeliveryExternal
		}
		file.Spec.Proxmox.Token = spec.Literal(env["PROXMOX_VE_API_TOKEN"])
		c, err := cluster.New(file, cluster.Options{Lookup: spec.Lookup{Dir: t.TempDir()}})
		if err != nil {
			t.Fatal(err)
		}
		if plan, err := c.Plan(t.Context()); err != nil || len(plan.Placement.Assignments) != 6 {
			t.Errorf("Proxmox %d: got %+v, %v; want six VMs placed", major, plan, err)
		}
	}
}

func TestAWarningDoesNotFailValidation(t *testing.T) {
	t.Parallel()
	even := strings.Replace(readFile(t, examples+"minimal.yaml"), "count: 3", "count: 2", 1)
	run(t, nil, even, "validate", "-f", "-").want(t, 0, "valid Cluster", "use an odd number")
}

func TestValidateGivesProgramsTheLineOfEachProblem(t *testing.T) {
	t.Parallel()
	got := run(t, nil, strings.Replace(readFile(t, examples+"minimal.yaml"), "16Gi", "16G", 1), "validate", "-f", "-", "-o", "json")
	got.want(t, 1, `"valid": false`, "")
	var verdict struct{ Problems []spec.Problem }
	if err := json.Unmarshal([]byte(got.stdout), &verdict); err != nil {
		t.Fatal(err)
	}
	if p := verdict.Problems; len(p) != 1 || p[0].Line != 14 || p[0].Field != "spec.pools[1].memory" {
		t.Errorf("got %+v", p)
	}
}

func proxmoxEnv(t *testing.T, config proxmoxtest.Config) (map[string]string, *proxmoxtest.Simulator) {
	t.Helper()
	sim := proxmoxtest.Start(t, config)
	return map[string]string{
		"PROXMOX_VE_ENDPOINT": sim.URL(), "PROXMOX_VE_API_TOKEN": sim.RootToken(),
		"KUBEPVE_PROXMOX_CA": writeFile(t, t.TempDir(), "ca.pem", string(sim.CA())),
	}, sim
}

func TestInitWritesAValidFileAndTheCommandsForItsVersion(t *testing.T) {
	t.Parallel()
	env, _ := proxmoxEnv(t, proxmoxtest.Config{Version: 8})
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	got := run(t, env, "", "init", "-v", "-f", path, "--name", "demo")
	got.want(t, 0, "VM.Monitor", "3 control planes and 3 workers on 3 hosts")
	got.want(t, 0, "pveum user token add", "The VIP 192.0.2.250 is a guess")
	run(t, nil, "", "validate", "-f", path).want(t, 0, "valid Cluster", "pods cannot reach Proxmox at 127.0.0.1")

	file := readFile(t, path)
	_, secret, _ := strings.Cut(env["PROXMOX_VE_API_TOKEN"], "=")
	if strings.Contains(file+got.stdout+got.stderr, secret) || !strings.Contains(file, env["KUBEPVE_PROXMOX_CA"]) {
		t.Errorf("want the CA's path and never the token; got\n%s%s", file, got.stderr)
	}
	if piped := run(t, env, "", "init", "-f", "-", "--name", "demo"); piped.stdout != file {
		t.Errorf("standard output is not the file alone:\n%s", piped.stdout)
	}
}

func TestInitNeverOverwrites(t *testing.T) {
	t.Parallel()
	env, _ := proxmoxEnv(t, proxmoxtest.Config{})
	path := writeFile(t, t.TempDir(), "cluster.yaml", "mine")
	run(t, env, "", "init", "-f", path, "--vip", "192.0.2.200").want(t, 1, "", "already exists")
	if got := readFile(t, path); got != "mine" {
		t.Errorf("the file is now %q", got)
	}
}

func TestInitShowsTheWayToAToken(t *testing.T) {
	t.Parallel()
	env, sim := proxmoxEnv(t, proxmoxtest.Config{})
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	run(t, nil, "", "init", "-f", path).want(t, 1, "", "kubectl pve init --pveum 9")
	env["PROXMOX_VE_API_TOKEN"] = sim.AddToken("weak@pve!token")
	run(t, env, "", "init", "-f", path).want(t, 1, "", "kubectl pve init --pveum 9")
	if _, err := os.Stat(path); err == nil {
		t.Error("a failed init left a file")
	}

	run(t, nil, "", "init", "--pveum", "9").want(t, 0, "VM.GuestAgent.Audit", "")
	run(t, nil, "", "init", "--pveum", "8", "-o", "json").want(t, 0, `"tokenCommands"`, "")
	run(t, nil, "", "init", "--pveum", "7").want(t, 1, "", "8 and 9 are supported")
}
