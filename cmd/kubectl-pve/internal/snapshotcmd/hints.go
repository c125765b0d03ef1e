package snapshotcmd

import (
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/snapshot"
)

// hints name the flag that gets past an error of the library, which names none.
var hints = []struct {
	cause error
	hint  string
}{
	{snapshot.ErrUnmanagedPods, "To delete such pods, add --delete-unmanaged."},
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
