package auditcmd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox"
)

type user struct {
	*testing.T
	env map[string]string
}

// run expects an exit code and, in what is printed, a match for each pattern.
func (u user) run(line string, code int, patterns ...string) (stdout string) {
	u.Helper()
	var out, errOut bytes.Buffer
	sh := shell.New(strings.NewReader(""), &out, &errOut, func(name string) (string, bool) { return u.env[name], u.env[name] != "" })
	got := shell.Execute(u.Context(), sh, shell.Root(sh, append(Commands(sh), snapshotcmd.Commands(sh)...)...), strings.Fields(line))
	printed := errOut.String() + out.String()
	u.Logf("$ kubectl pve %s\n%s", line, printed)
	if got != code {
		u.Fatalf("%q exited with %d, want %d", line, got, code)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(printed) {
			u.Fatalf("%q printed nothing like %s", line, pattern)
		}
	}
	return out.String()
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAGhostIsSeenExplainedAndMended(t *testing.T) {
	t.Parallel()
	box := sandbox.New(t, sandbox.Options{Hosts: 2})
	cluster, err := box.StartExisting(t.Context(), sandbox.ExistingOptions{Name: "w", Nodes: 2})
	ok(t, err)
	// Left alone, the storage is as full as this machine's disk.
	for _, host := range []string{"pve1", "pve2"} {
		box.Proxmox.SetSpace(host, sandbox.DataStorage, proxmoxtest.Space{Total: 4 << 30, Used: 1 << 30})
	}
	u, ns := user{t, map[string]string{}}, cluster.Namespace(t)
	for _, variable := range box.Env() {
		name, value, _ := strings.Cut(variable, "=")
		u.env[name] = value
	}
	u.env["KUBECONFIG"] = cluster.Kubeconfig
	u.run("doctor", 0, `\ACluster: context sandbox, server https:\S+\n0 errors, 0 warnings; 36 checks passed\.\n\z`)
	u.run("volumes", 0, "No claims .* in default")

	for _, w := range []sandbox.Workload{{Name: "db", Kind: sandbox.Pod, Node: "w-2"}, {Name: "idle", Kind: sandbox.Unused, Node: "w-1"}} {
		w.Namespace = ns
		_, err = cluster.Run(t.Context(), w)
		ok(t, err)
	}
	u.run("snapshot create idle --name good --min-free 0 -n "+ns, 0)
	u.run("volumes -n "+ns, 0, `^CLAIM +STATUS +POD +NODE +VM +SLOT +HOST +STORAGE +SIZE +ENCRYPTED +SNAPSHOT$`,
		`^db +Attached +db +w-2 +501 +scsi1 +pve2 +data +512 MiB +no +none$`, `^idle +Detached +- +- +- +- +pve1 +data +512 MiB +no +\d[\dms]+$`)
	u.run("volumes -A -l app=db -o wide --no-ssh", 0, `^`+ns+` +db .* unknown +data +pvc-\S+ +9999/vm-9999-pvc-`)
	u.run("volumes --by node", 0, `^w-2 +pve2 +501 +1/24 `)
	u.run("volumes --by storage", 0, `^data +pve1 +dir +1 +512 MiB .* 25%$`)
	u.run("doctor", 0, `^0 errors, 0 warnings; 35 checks passed\.\ndrain-lacks-node: 1 for information`)
	u.run("doctor --all", 0, `^info drain-lacks-node:w-2$`, `^passed ghost-disk, `)

	u.run("doctor --backup-age 1ms", 0, `^not checked backup-old\n.*none was given`)
	u.env["KUBEPVE_REPOSITORY"], u.env["KUBEPVE_REPOSITORY_PASSWORD"] = filepath.Join(t.TempDir(), "repository"), "for-the-test"
	u.run("doctor", 0, `^not checked backup-damaged\n.*there is no repository`)
	u.run("backup init", 0)
	u.run("backup create idle --min-free 0 -n "+ns, 0)
	u.run("volumes -n "+ns, 0, `SNAPSHOT +BACKUP$`, `^db .* none +none$`, `^idle .* \d[\dms]+ +\d[\dms]+$`)
	u.run("doctor --backup-age 1ms", 2, `^warning backup-old:\S+/db\n  the claim has no backup`, `^warning backup-old:\S+/idle\n  the claim's backups have stopped`)
	delete(u.env, "KUBEPVE_REPOSITORY")

	idle, err := cluster.Volume(t.Context(), ns, "idle")
	ok(t, err)
	ok(t, box.Proxmox.Configure(cluster.VMID("w-1"), map[string]string{"scsi4": "data:" + idle.Name}))
	u.run("volumes pvc/idle -n "+ns, 0, `^BROKEN +└ attachment \(none\): the disk is in a VM`, `^ok +└ slot scsi4$`, `mend: kubectl pve doctor --fix`)
	var rows []audit.Volume
	ok(t, json.Unmarshal([]byte(u.run("volumes -A -o json", 0)), &rows))
	if got := fmt.Sprint(rows[1].Snapshot, " ", rows[1].Problems); got != "good [ghost-disk]" {
		t.Fatalf("the rows say %s", got)
	}

	metrics := filepath.Join(t.TempDir(), "doctor.prom")
	u.run("doctor --skip snapshot-old --metrics-file "+metrics, 2, `^warning ghost-disk:`+ns+`/idle$`, `^not checked snapshot-old$`)
	written, err := os.ReadFile(metrics)
	ok(t, err)
	for _, line := range []string{
		`findings{check="ghost-disk",severity="warning"} 1`, `findings{check="disk-missing",severity="error"} 0`,
		`check_complete{check="snapshot-old"} 0`, `check_complete{check="ghost-disk"} 1`,
	} {
		if !bytes.Contains(written, []byte("kubepve_doctor_"+line)) {
			t.Errorf("the metrics lack %s", line)
		}
	}
	u.run("doctor --fix --wait 1ms", 1, "detach data:9999/.* from scsi4 of VM 500", "--yes")
	u.run("doctor -o yaml", 2, `id: ghost-disk:`, `action: detach`)

	// From here on, only the driver's Secret says where Proxmox is.
	for _, name := range []string{"PROXMOX_VE_ENDPOINT", "PROXMOX_VE_API_TOKEN", "KUBEPVE_PROXMOX_CA"} {
		delete(u.env, name)
	}
	u.run("doctor --fix --wait 1ms --yes", 0, "done: detach", "^0 errors, 0 warnings; .* not checked in full", "lacks Sys.Audit")
	u.run("volumes idle -n "+ns, 0, `^- +└ slot \(none\)$`, `^ok +└ disk data:9999/`)
	u.run("volumes none -n "+ns, 1, "no such claim: "+ns+"/none")
	u.run("doctor --region far", 1, `no region "far", only sandbox`)
}

func TestBadFlagsAreRefusedBeforeAnythingIsDialled(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"volumes --by host":             "--by takes node or storage",
		"volumes db -A":                 "not with -A",
		"volumes -o table":              "wide",
		"doctor -n shop":                "whole cluster",
		"doctor --fix --wait 0s":        "above zero",
		"doctor --fix --max-detaches 0": "above zero",
	} {
		user{t, nil}.run(line, 1, want)
	}
}

func TestOneCheckDoesNotBuryTheOthers(t *testing.T) {
	t.Parallel()
	report := &audit.Report{}
	for i := range 8 {
		report.Findings = append(report.Findings, audit.Finding{ID: fmt.Sprint("snapshot-old:", i), Check: audit.SnapshotOld, Severity: audit.Warning})
	}
	var out bytes.Buffer
	c := connection{sh: shell.New(nil, &out, &out, func(string) (string, bool) { return "", false })}
	ok(t, c.printReport(&out, report, false))
	if got := out.String(); strings.Count(got, "warning snapshot-old:") != 5 || !strings.Contains(got, "8 warnings") || !strings.Contains(got, "snapshot-old: 3 more") {
		t.Errorf("it printed:\n%s", got)
	}
}
