package snapshot_test

import (
	"context"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/test/sandbox"
)

// BenchmarkDowntime restores a Deployment's volume on real LVM.
//
// Until the VolumeAttachment is gone the pod is stopping, and once the new pod
// exists it is starting. What lies between, less the commands on the host, is
// our own share. The baseline is the same workload scaled to zero and back.
func BenchmarkDowntime(b *testing.B) {
	for _, c := range []struct {
		name string
		size int64
		// slow lengthens the swap, so that the controller has long backed off.
		slow time.Duration
	}{{"1GiB", 1 << 30, 0}, {"100GiB", 100 << 30, 0}, {"1GiB-slow-swap", 1 << 30, 6 * time.Second}} {
		b.Run(c.name, func(b *testing.B) {
			l := onLVM.lab(b)
			l.spoilt(sandbox.Workload{Name: "app", Size: c.size})
			var baseline, downtime, onHost, own time.Duration
			for b.Loop() {
				baseline += l.bounce()
				t := l.observe()
				result, err := restoreWith(b.Context(), l.connect(l.cluster.Config, t.timed(l, c.slow)), l.to("s", "app"))
				l.must(err)
				away, commands := t.end()
				downtime, onHost, own = downtime+result.Downtime, onHost+commands, own+away-commands
			}
			l.holds("good", "app")
			b.ReportMetric(0, "ns/op")
			for unit, total := range map[string]time.Duration{"restart-s": baseline, "downtime-s": downtime, "storage-s": onHost, "own-s": own} {
				b.ReportMetric(total.Seconds()/float64(b.N), unit)
			}
		})
	}
}

func (l *lab) bounce() time.Duration {
	start := time.Now()
	l.scale("0")
	l.must(l.cluster.WaitDetached(l.Context(), l.ns, "app"))
	l.scale("1")
	l.awaitServing("app")
	return time.Since(start)
}

// timeline is what an onlooker sees of one restore.
type timeline struct {
	watching            sync.WaitGroup
	detached, recreated time.Time
	// commands is the time on the host from the end of "prepare" to that of "swap".
	commands time.Duration
	swapped  bool
}

func (l *lab) observe() *timeline {
	t, pv, old := &timeline{}, l.volume("app").PV, l.pods("app")[0]
	note := func(at *time.Time, changes watch.Interface, err error, is func(watch.Event) bool) {
		l.must(err)
		t.watching.Go(func() {
			defer changes.Stop()
			for change := range changes.ResultChan() {
				if is(change) {
					*at = time.Now()
					return
				}
			}
		})
	}
	attachments, err := l.cluster.Client.StorageV1().VolumeAttachments().Watch(l.Context(), metav1.ListOptions{})
	note(&t.detached, attachments, err, func(e watch.Event) bool {
		attachment, ok := e.Object.(*storagev1.VolumeAttachment)
		return ok && e.Type == watch.Deleted && *attachment.Spec.Source.PersistentVolumeName == pv
	})
	pods, err := l.cluster.Client.CoreV1().Pods(l.ns).Watch(l.Context(), metav1.ListOptions{})
	note(&t.recreated, pods, err, func(e watch.Event) bool {
		pod, ok := e.Object.(*corev1.Pod)
		return ok && string(pod.UID) != old
	})
	return t
}

func (t *timeline) timed(l *lab, slow time.Duration) hostsFunc {
	return func(name string) host.Runner {
		return runnerFunc(func(ctx context.Context, script string) ([]byte, error) {
			start := time.Now()
			if functionOf(script) == "swap" {
				time.Sleep(slow)
			}
			out, err := l.hosts.Host(name).Run(ctx, script)
			if function := functionOf(script); function == "prepare" {
				t.commands = 0
			} else if !t.swapped {
				t.commands, t.swapped = t.commands+time.Since(start), function == "swap"
			}
			return out, err
		})
	}
}

func (t *timeline) end() (away, commands time.Duration) {
	t.watching.Wait()
	return t.recreated.Sub(t.detached), t.commands
}
