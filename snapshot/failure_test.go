package snapshot_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// sabotaged returns a client whose scripts for those functions begin with prelude.
func (l *lab) sabotaged(functions, prelude string) *snapshot.Client {
	return l.connect(l.cluster.Config, l.prefixed(functions, prelude))
}

func (l *lab) prefixed(functions, prelude string) snapshot.Hosts {
	return hostsFunc(func(name string) host.Runner {
		return around{l.hosts.Host(name), func(script *string) func() {
			if functions == "*" || slices.Contains(strings.Fields(functions), functionOf(*script)) {
				*script = prelude + "\n" + *script
			}
			return func() {}
		}}
	})
}

func TestAFullPoolIsFoundBeforeAnythingStops(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	pods := l.pods("app")
	full := `cp() { return 1; }; stat() { if [ "$1" = -f ]; then echo 4096 1000 0; else command stat "$@"; fi; }`
	_, err := restoreWith(l.Context(), l.sabotaged("prepare", full), l.to("s", "app"))
	l.refused(err, storage.ErrNoSpace)
	l.equal("pods", l.pods("app"), pods...)
	l.finished()

	l.cutShort(snapshot.StepStart, l.to("s", "app"))
	l.awaitServing("app")
	pods = l.pods("app")
	l.refused(abortWith(l.Context(), l.sabotaged("prepare_abort", full), l.choose("app"), snapshot.StopOptions{}), storage.ErrNoSpace)
	l.restore(l.to("s", "app"))
	l.equal("pods after an abort that had no room", l.pods("app"), pods...)
}

func TestAVolumeCaughtBetweenTwoRenamesStaysFencedUntilItIsMended(t *testing.T) {
	l := onLVM.lab(t)
	l.spoilt(one)
	strand := func() {
		l.Helper()
		// Renames work once, so the volume goes away and cannot be put back.
		once := "/tmp/" + rand.Text()
		prelude := fmt.Sprintf(`lvrename() { [ ! -e %s ] && : >%[1]s && command lvrename "$@"; }`, once)
		_, err := restoreWith(l.Context(), l.sabotaged("swap abort", prelude), l.to("s", "app"))
		l.refused(err, nil, "pods are kept away", "--abort")
		l.equal("the volume", []string{l.onHost("app", `lvs pve/$disk >/dev/null 2>&1 || echo absent`)}, "absent")
		l.equal("pods", l.pods("app"))
	}
	strand()
	l.must(l.abort("app"))
	l.serving("app")
	l.holds("evil", "app")

	strand()
	l.must(l.journals().Delete(l.Context(), "app", metav1.DeleteOptions{}))
	l.refused(l.try(l.to("s", "app")), storage.ErrInterrupted, "--abort")
	l.must(l.abort("app"))
	l.awaitServing("app")
	l.holds("evil", "app")
}

func TestAnAbortClearsUpAfterAClaimThatWasDeleted(t *testing.T) {
	t.Parallel()
	for _, step := range []progress.Step{snapshot.StepDetach, snapshot.StepStart} {
		t.Run(string(step), func(t *testing.T) {
			l := onDir.lab(t)
			l.spoilt(one)
			v := l.volume("app")
			l.cutShort(step, l.to("s", "app"))
			l.deleteClaim("app")
			l.refused(l.try(l.to("s", "app")), nil, "has been deleted", "restore app -n "+l.ns+" --abort")

			plan, err := l.client.PlanAbort(l.Context(), l.choose("app"), snapshot.StopOptions{})
			l.must(err)
			if plan.Stop != nil || !plan.Volumes[0].Deleted {
				t.Errorf("got %+v, want a deleted volume and no pod stopped", plan)
			}
			_, err = l.client.Restore(l.Context(), plan)
			l.must(err)
			l.finished()
			left, err := l.cluster.Sandbox.Storage.Run(l.Context(), v.Host, "find storage/images/kubepve/"+v.Name+" -name 'new*'", nil)
			l.must(err)
			l.equal("prepared copies", strings.Fields(string(left)))
			l.equal("snapshots", l.names(storage.Regular, "app"), "s")
		})
	}
}

func (l *lab) journals() dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(l.cluster.Config).Resource(journal.Resource).Namespace(l.ns)
}

func TestAHostThatIsLostInMidSwapLeavesTheChoiceOpen(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	var lost atomic.Bool
	client := l.connect(l.cluster.Config, hostsFunc(func(name string) host.Runner {
		return runnerFunc(func(ctx context.Context, script string) ([]byte, error) {
			if lost.Load() {
				return nil, host.ErrUnreachable
			}
			out, err := l.hosts.Host(name).Run(ctx, script)
			if functionOf(script) == "swap" {
				lost.Store(true)
				return nil, errors.New("connection reset")
			}
			return out, err
		})
	}))
	_, err := restoreWith(l.Context(), client, l.to("s", "app"))
	l.refused(err, host.ErrUnreachable, "pods are kept away", "To finish it", "To roll it back")
	l.refused(abortWith(l.Context(), client, l.choose("app"), snapshot.StopOptions{}), host.ErrUnreachable)
	l.equal("pods", l.pods("app"))

	l.restore(l.to("s", "app"))
	l.holds("good", "app")
	l.serving("app")
}

func TestASetIsRestoredWholeOrNotAtAll(t *testing.T) {
	l := onDir.lab(t)
	claims := l.spoilt(set)
	// The second waits until the first has been swapped, and then fails.
	first, second := l.volume(claims[0]).Name, l.volume(claims[1]).Name
	swapped := make(chan struct{})
	client := l.connect(l.cluster.Config, hostsFunc(func(name string) host.Runner {
		return runnerFunc(func(ctx context.Context, script string) ([]byte, error) {
			switch isSwap := functionOf(script) == "swap"; {
			case isSwap && strings.Contains(script, first):
				defer close(swapped)
			case isSwap && strings.Contains(script, second):
				select {
				case <-swapped:
				case <-ctx.Done():
				}
				return nil, errors.New("connection reset")
			}
			return l.hosts.Host(name).Run(ctx, script)
		})
	}))
	_, err := restoreWith(l.Context(), client, l.to("s", claims...))
	l.refused(err, snapshot.ErrRolledBack, "connection reset")
	l.holds("evil", claims...)
	l.awaitServing(claims...)
	l.finished()
	l.refused(l.try(l.undo(claims[0])), snapshot.ErrNotFound, "an undo copy")
}
