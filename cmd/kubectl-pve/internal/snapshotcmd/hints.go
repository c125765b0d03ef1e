package snapshotcmd

import (
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// hints name the flag that gets past an error of the library, which names none.
var hints = []struct {
	cause error
	hint  string
}{
	{snapshot.ErrUnmanagedPods, "To delete such pods, add --delete-unmanaged."},
	{storage.ErrNeedsQuiesce, "To stop the pods for the moment of the snapshot, add --quiesce."},
	{snapshot.ErrCannotStop, "A snapshot without --quiesce, and a restore with --to, stop no pod."},
	{snapshot.ErrSeveralClusters, "Give its ID with --from-cluster."},
	{snapshot.ErrNoTarget, "Give --to-host, --to-storage or both."},
	{snapshot.ErrNoFence, "To scale the workloads down instead, add --scale."},
	{snapshot.ErrNoChoice, "Give one of --snapshot, --backup, --latest, --before and --undo."},
	{snapshot.ErrNotInstalled, "To install it, leave out --install-fence=false."},
}

func withHints(err error) error {
	for _, h := range hints {
		if errors.Is(err, h.cause) {
			err = fmt.Errorf("%w\n%s", err, h.hint)
		}
	}
	return err
}
