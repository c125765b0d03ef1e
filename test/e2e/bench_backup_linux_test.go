package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
	"github.com/kubepve/kubepve/test/testenv"
)

const mib = 1 << 20

// operator runs the built commands on one volume that is a quarter full.
type operator struct {
	*testing.B
	cluster   *sandbox.Cluster
	namespace string
	volume    sandbox.Volume
	device    string
	env       []string
	noise     io.Reader
}

func newOperator(b *testing.B, kind storagehost.Kind, size int64) *operator {
	o := &operator{B: b, noise: rand.NewChaCha8([32]byte{})}
	o.must(build())
	box := sandbox.New(b, sandbox.Options{Hosts: 1, Storage: kind})
	var err error
	o.cluster, err = box.StartExisting(b.Context(), sandbox.ExistingOptions{Nodes: 1})
	o.must(err)
	o.namespace = o.cluster.Namespace(b)
	// A directory can snapshot only a volume that is not in use.
	workload := sandbox.Workload{Namespace: o.namespace, Name: "app", Size: size, Kind: sandbox.Unused}
	_, err = o.cluster.Run(b.Context(), workload)
	o.must(err)
	o.volume, err = o.cluster.Volume(b.Context(), o.namespace, "app")
	o.must(err)
	o.must(box.Storage.Write(b.Context(), "pve1", o.volume.Name, io.LimitReader(o.noise, size/4)))

	dir := b.TempDir()
	o.device = "/dev/pve/" + o.volume.Name
	o.env = slices.Concat(box.Env(), []string{
		"PATH=" + binDir + ":" + filepath.Dir(testenv.Tool(b, "restic")) + ":" + os.Getenv("PATH"), "HOME=" + dir, "KUBECONFIG=" + o.cluster.Kubeconfig,
		"KUBEPVE_REPOSITORY=" + filepath.Join(dir, "kopia"), "KUBEPVE_REPOSITORY_PASSWORD=secret", "RESTIC_REPOSITORY=" + filepath.Join(dir, "restic"), "RESTIC_PASSWORD=secret",
		"SSH=ssh -F " + box.Storage.SSHConfig() + " pve1",
	})
	o.time("kubectl-pve backup init && restic init")
	return o
}

func (o *operator) must(err error) {
	o.Helper()
	if err != nil {
		o.Fatal(err)
	}
}

// measured is how a command went.
type measured struct {
	seconds, peakMB float64
	output          []byte
}

func (o *operator) time(format string, args ...any) measured {
	o.Helper()
	var complaint strings.Builder
	cmd := exec.CommandContext(o.Context(), "bash", "-o", "pipefail", "-c", fmt.Sprintf(format, args...))
	cmd.Env, cmd.Stderr = o.env, &complaint
	start := time.Now()
	output, err := cmd.Output()
	if err != nil {
		o.Fatalf("%s: %v\n%s", cmd.Args[4], err, &complaint)
	}
	return measured{seconds: time.Since(start).Seconds(), output: output}
}

// pve also finds the command's peak memory. What wait reports would count this process's too.
func (o *operator) pve(format string, args ...any) measured {
	o.Helper()
	peak := filepath.Join(o.TempDir(), "peak")
	m := o.time(`kubectl-pve %s -n %s --yes & while line=$(grep VmHWM /proc/$!/status 2>/dev/null); do echo "$line" >%s; sleep 0.1; done; wait $!`,
		fmt.Sprintf(format, args...), o.namespace, peak)
	text, err := os.ReadFile(peak)
	o.must(err)
	_, err = fmt.Sscanf(string(text), "VmHWM: %f kB", &m.peakMB)
	o.must(err)
	m.peakMB /= 1000
	return m
}

// BenchmarkBackup backs a volume on real LVM up to a directory, beside a script that pipes it into restic.
func BenchmarkBackup(b *testing.B) {
	const size = 2 << 30
	o := newOperator(b, storagehost.LVMThin, size)
	script := "$SSH dd if=" + o.device + " bs=1M iflag=direct status=none | restic backup --stdin --stdin-filename disk.img"
	for b.Loop() {
		first, firstBaseline := o.pve("backup create app --min-free 0"), o.time("%s", script)

		// One hundredth of the volume changes, in stretches that ignore the bounds of blocks.
		const stretches = size / 100 / mib
		for i := range stretches {
			_, err := o.cluster.Sandbox.Storage.Run(b.Context(), "pve1",
				fmt.Sprintf("dd of=%s bs=1M seek=%d oflag=seek_bytes iflag=fullblock conv=fsync status=none", o.device, i*(size/4/stretches)/4096*4096), io.LimitReader(o.noise, mib))
			o.must(err)
		}
		next, nextBaseline := o.pve("backup create app --min-free 0 -o json"), o.time("%s", script)
		var result snapshot.BackupResult
		o.must(json.Unmarshal(next.output, &result))

		restore := o.pve("restore app --backup latest --to copy")
		o.must(o.cluster.Sandbox.Storage.Allocate(b.Context(), "pve1", "vm-9999-restic", size))
		restoreBaseline := o.time("restic dump latest disk.img | $SSH dd of=/dev/pve/vm-9999-restic bs=1M iflag=fullblock oflag=direct conv=sparse,fsync status=none")
		dumpAlone := o.time("restic dump latest disk.img >/dev/null")

		for unit, value := range map[string]float64{
			"ns/op": 0, "first-s": first.seconds, "first-restic-s": firstBaseline.seconds, "next-s": next.seconds, "next-restic-s": nextBaseline.seconds,
			"read/changed": float64(result.Backups[0].Read) / (stretches * mib), "restore-s": restore.seconds, "restore-restic-s": restoreBaseline.seconds,
			"dump-alone-s": dumpAlone.seconds, "peak-MB": max(first.peakMB, next.peakMB, restore.peakMB),
		} {
			b.ReportMetric(value, unit)
		}
	}
}

// BenchmarkBackupMemory takes ten times the size. It runs on files, which unlike the emulated guest
// are faster than the backup, so that every buffer fills.
func BenchmarkBackupMemory(b *testing.B) {
	o := newOperator(b, storagehost.Dir, 20<<30)
	for b.Loop() {
		backup := o.pve("backup create app --min-free 0")
		restore := o.pve("restore app --backup latest --to copy")
		for unit, value := range map[string]float64{"ns/op": 0, "backup-s": backup.seconds, "backup-MB": backup.peakMB, "restore-s": restore.seconds, "restore-MB": restore.peakMB} {
			b.ReportMetric(value, unit)
		}
	}
}
