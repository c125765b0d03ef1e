package snapshot_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/test/sandbox"
)

// BenchmarkMove moves a Deployment's volume between two hosts with real LVM. A hundredth of the
// larger volume's data changes at the last moment, so all of that is sent while the pod is away.
//
// The baseline stops the pod, pipes only the part of the volume that has data from host to host, and starts the pod.
func BenchmarkMove(b *testing.B) {
	const mib, large = 1 << 20, 1500
	for _, data := range []int64{large / 10, large} {
		b.Run(fmt.Sprint(data, "MiB"), func(b *testing.B) {
			l, noise := onTwoLVM.lab(b), rand.NewChaCha8([32]byte{})
			l.start(sandbox.Workload{Name: "app", Size: 2 << 30})
			v, hosts := l.volume("app"), l.cluster.Sandbox.Storage
			l.must(hosts.Write(b.Context(), v.Host, v.Name, io.LimitReader(noise, data*mib)))
			for b.Loop() {
				copied := fmt.Sprint("vm-9999-copy-", data)
				l.must(hosts.Allocate(b.Context(), otherHost(v.Host), copied, v.Size))
				start := time.Now()
				l.scale("0")
				l.must(l.cluster.WaitDetached(b.Context(), l.ns, "app"))
				l.must(exec.CommandContext(b.Context(), "bash", "-o", "pipefail", "-c", fmt.Sprintf(
					"ssh -F %[1]s %[2]s 'lvchange -ay -K pve/%[3]s && dd if=/dev/pve/%[3]s bs=1M count=%[4]d iflag=direct' | ssh -F %[1]s %[5]s dd of=/dev/pve/%[6]s bs=1M iflag=fullblock oflag=direct conv=fsync",
					hosts.SSHConfig(), v.Host, v.Name, data, otherHost(v.Host), copied)).Run())
				l.scale("1")
				l.awaitServing("app")
				baseline := time.Since(start)

				start = time.Now()
				result, err := moveWith(b.Context(), l.when(snapshot.StepFence, func() {
					for i := range int64(large / 100) {
						_, err := hosts.Run(b.Context(), v.Host, fmt.Sprintf("dd of=/dev/pve/%s bs=1M seek=%d iflag=fullblock conv=fsync status=none", v.Name, i*data/(large/100)), io.LimitReader(noise, mib))
						l.must(err)
					}
				}), l.away("app"))
				l.must(err)
				for unit, value := range map[string]time.Duration{"ns/op": 0, "downtime-s": result.Downtime, "baseline-s": baseline, "whole-move-s": time.Since(start)} {
					b.ReportMetric(value.Seconds(), unit)
				}
			}
		})
	}
}

func (l *lab) scale(replicas string) {
	_, err := l.cluster.Client.AppsV1().Deployments(l.ns).Patch(l.Context(), "app", "application/merge-patch+json",
		[]byte(`{"spec":{"replicas":`+replicas+`}}`), metav1.PatchOptions{})
	l.must(err)
}
