package storage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Usage is the room that a snapshot takes, in bytes. A figure is nil if the storage cannot tell.
type Usage struct {
	// Alone is what only this snapshot holds, and so what deleting it frees.
	Alone *int64 `json:"alone"`
	// Together is what all of its volume's snapshots hold beyond the volume itself. It is
	// more than the sum of Alone where they share blocks.
	Together *int64 `json:"together"`
}

// Measure returns the Usage of each snapshot, in their order. Give it all the snapshots of a
// volume. It reads the storage's block maps, and so can take long. It returns a Usage for
// each snapshot also with an error.
func (s *Storage) Measure(ctx context.Context, snapshots ...Snapshot) ([]Usage, error) {
	const op = "measuring the snapshots on"
	usage, objects, lines := make([]Usage, len(snapshots)), make([]string, len(snapshots)), map[string]string{}
	for i, one := range snapshots {
		var err error
		if objects[i], err = s.object(one.Volume, one.Name); err != nil {
			return usage, s.wrap(op, "", err)
		}
		if lines[one.Volume] == "" {
			lines[one.Volume] = one.Volume
		}
		lines[one.Volume] += " " + objects[i]
	}
	if len(snapshots) == 0 {
		return usage, nil
	}

	reply := s.call(ctx, "measure_all", script.Vars{"items": strings.Join(slices.Sorted(maps.Values(lines)), "\n")})
	type figure struct{ kind, of string }
	figures := map[figure]*int64{}
	for line := range strings.Lines(string(reply.output)) {
		var f figure
		var bytes int64
		// A line that was cut short has no end.
		if _, err := fmt.Sscanln(line, &f.kind, &f.of, &bytes); err == nil && strings.HasSuffix(line, "\n") {
			figures[f] = &bytes
		}
	}
	for i, one := range snapshots {
		usage[i] = Usage{Alone: figures[figure{"alone", objects[i]}], Together: figures[figure{"together", one.Volume}]}
	}
	return usage, s.wrap(op, "", reply.scan())
}
