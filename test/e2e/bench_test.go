package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/test/testenv"
)

// BenchmarkStartUp runs each program with nothing to do. The target is 100 ms.
func BenchmarkStartUp(b *testing.B) {
	if err := build(); err != nil {
		b.Fatal(err)
	}
	const runs = 50
	for _, command := range [][]string{
		{filepath.Join(binDir, "kubectl-pve"), "version"},
		{filepath.Join(binDir, "kustomize-fn"), "--help"},
		{testenv.Tool(b, "kubectl"), "version", "--client"}, // the baseline
	} {
		b.Run(filepath.Base(command[0]), func(b *testing.B) {
			for b.Loop() {
				for range runs {
					if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
						b.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, output)
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.Elapsed())/float64(time.Millisecond)/float64(runs*b.N), "ms")
		})
	}
}
