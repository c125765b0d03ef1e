package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
)

// listSpace is snapshot list --space.
func (t *target) listSpace(ctx context.Context, args []string, output *shell.Output) error {
	selection, err := t.selection(args)
	if err != nil {
		return err
	}
	s, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	measured, err := s.Measure(ctx, selection)
	if err != nil && len(measured) == 0 {
		return err
	}
	return errors.Join(err, output.Print(t.sh.Out, measured, func(w io.Writer) error {
		if len(measured) == 0 {
			fmt.Fprintln(t.sh.Err, "There are no snapshots.")
			return nil
		}
		return t.table(output).printSpace(w, measured)
	}))
}

// printSpace has a table of the snapshots, and one of their volumes.
func (t table) printSpace(w io.Writer, measured []snapshot.Measured) error {
	var volumes []snapshot.Measured
	counts := map[string]int{}
	rows := shell.Table(w, "CLAIM", "NAME", "AGE", "SIZE", "HOLDS ALONE")
	for _, one := range measured {
		rows.Row(t.claim(one.Namespace, one.Claim), one.Name, shell.Age(one.Created), words.Size(one.Size), knownSize(one.Usage.Alone))
		if counts[one.Handle]++; counts[one.Handle] == 1 {
			volumes = append(volumes, one)
		}
	}
	if err := rows.Flush(); err != nil {
		return err
	}
	fmt.Fprintln(w)
	rows = shell.Table(w, "CLAIM", "VOLUME", "STORAGE", "SNAPSHOTS", "HOLD TOGETHER")
	for _, one := range volumes {
		volume := "present"
		if t.wide {
			volume = one.Handle
		} else if one.Orphaned {
			volume = "earlier"
		}
		rows.Row(t.claim(one.Namespace, one.Claim), volume, where(one.Host, one.Storage), fmt.Sprint(counts[one.Handle]), knownSize(one.Usage.Together))
	}
	return rows.Flush()
}

func (t table) claim(namespace, name string) string {
	if t.namespace && name != "" {
		return namespace + "/" + name
	}
	return name
}

func where(host, storage string) string { return strings.TrimPrefix(host+"/"+storage, "/") }

func knownSize(bytes *int64) string {
	if bytes == nil {
		return "unknown"
	}
	return words.Size(*bytes)
}
