package cluster_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

const requestTime = 20 * time.Millisecond

// BenchmarkBringUp times a plan and an apply of twelve nodes on three hosts. The
// two figures beside it are sums of the delays below. Neither allows anything
// for starting the real Kubernetes programs, which the measured time includes.
func BenchmarkBringUp(b *testing.B) {
	const (
		nodes, hosts, joins = 12, 3, 2
		download            = 10 * time.Second
		create              = 2 * time.Second
		upload              = time.Second
		start               = 2 * time.Second
		boot                = 10 * time.Second
		install             = 10 * time.Second
		etcdJoin            = 3 * time.Second
		podStart            = 3 * time.Second
		// The cloud controller waits for Cilium, and the driver for the cloud controller.
		podsInARow, addons = 3, 4
	)
	node := upload + start + boot + install + boot
	chain := max(download, create) + node + max(joins*etcdJoin, podsInARow*podStart)
	serial := hosts*download + nodes*(create+node) + joins*etcdJoin + addons*podStart

	for b.Loop() {
		b.StopTimer()
		r := newRig(b, sandbox.Options{
			Proxmox: func(c *proxmoxtest.Config) {
				c.Timing = proxmoxtest.Timing{Latency: requestTime, Lag: 10 * time.Second, Tasks: map[string]time.Duration{
					"download": download, "qmcreate": create, "imgcopy": upload, "qmstart": start,
				}}
			},
			Talos: func(o *talostest.Options) {
				o.Timing = talostest.Timing{Latency: requestTime, Boot: boot, Install: install, EtcdJoin: etcdJoin}
			},
			Delays: sandbox.Delays{PodStart: podStart},
		}, sandbox.FileOptions{Workers: nodes - 3})
		b.StartTimer()
		r.carryOut(b, (*cluster.Cluster).Plan)
	}
	took := b.Elapsed() / time.Duration(b.N)
	b.ReportMetric(took.Seconds(), "s")
	b.ReportMetric(chain.Seconds(), "chain-s")
	b.ReportMetric(serial.Seconds(), "one-at-a-time-s")
	b.ReportMetric(took.Seconds()/chain.Seconds(), "x-chain")
}

// BenchmarkPlanWithNoChanges runs the built command, so that the memory is its own.
func BenchmarkPlanWithNoChanges(b *testing.B) {
	binary := filepath.Join(b.TempDir(), "kubectl-pve")
	if out, err := exec.Command("go", "build", "-o", binary, "../cmd/kubectl-pve").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	for _, nodes := range []int{20, 200} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			r := newRig(b, sandbox.Options{Hosts: 10}, sandbox.FileOptions{Workers: nodes - 3}).withSecrets(b)
			workers := r.pool("worker")
			workers.CPU, workers.Memory, workers.Disk.Size = 2, 2*spec.GiB, 10*spec.GiB
			r.carryOut(b, (*cluster.Cluster).Plan)
			r.awaitHealthy(b)
			text, err := yaml.Marshal(r.file)
			must(b, err)
			path := filepath.Join(r.dir, "cluster.yaml")
			must(b, os.WriteFile(path, text, 0o600))
			r.Proxmox.SetTiming(proxmoxtest.Timing{Latency: requestTime})
			r.Talos.SetIntercept(func(talostest.Request) talostest.Fault { return talostest.Fault{Delay: requestTime} })

			var peak int
			for b.Loop() {
				r.Proxmox.ClearRequests()
				plan := exec.Command(binary, "plan", "-f", path, "--exit-code")
				plan.Env = []string{"TOKEN=" + r.env["TOKEN"], "KUBEPVE_CACHE=" + r.dir}
				peak = max(peak, runForPeakKiB(b, plan))
			}
			requests := 0
			for _, request := range r.Proxmox.Requests() {
				if request.Token == operatorID {
					requests++
				}
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s")
			b.ReportMetric(float64(peak)*1024/1e6, "peak-MB")
			b.ReportMetric(float64(requests), "proxmox-requests")
		})
	}
}

// runForPeakKiB watches /proc, because a child's rusage counts the memory that
// its parent had when it was started.
func runForPeakKiB(b *testing.B, cmd *exec.Cmd) (peak int) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	must(b, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				b.Fatalf("%v\n%s", err, &output)
			}
			return peak
		case <-time.After(5 * time.Millisecond):
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		if _, rest, running := strings.Cut(string(status), "VmHWM:"); running {
			_, err := fmt.Sscan(rest, &peak)
			must(b, err)
		}
	}
}
