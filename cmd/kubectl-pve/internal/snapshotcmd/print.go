package snapshotcmd

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// table says which columns a table of snapshots has beyond the usual.
type table struct{ namespace, wide bool }

func (t table) print(w io.Writer, snapshots []snapshot.Snapshot) error {
	pick := func(namespace string, usual, wide []string) []string {
		if t.namespace {
			usual = slices.Insert(usual, 0, namespace)
		}
		if t.wide {
			usual = append(usual, wide...)
		}
		return usual
	}
	rows := shell.Table(w, pick("NAMESPACE", []string{"CLAIM", "NAME", "AGE", "SIZE", "STORAGE", "TYPE"}, []string{"HOST", "CREATED", "HANDLE"})...)
	for _, s := range snapshots {
		kind := string(s.Kind)
		if s.Kind == storage.Regular {
			kind = string(s.Consistency)
		}
		if s.Named {
			kind += ",named"
		}
		if s.Consistency == snapshot.Mixed {
			kind += ",mixed"
		}
		if s.RolledBack {
			kind += ",rolled-back"
		}
		if s.Orphaned {
			kind += ",orphaned"
		}
		rows.Row(pick(s.Namespace,
			[]string{s.Claim, s.Name, shell.Age(s.Created), words.Size(s.Size), s.Storage, kind},
			[]string{s.Host, s.Created.Format(time.RFC3339), s.Handle})...)
	}
	return rows.Flush()
}

func printUnfinished(w io.Writer, op *snapshot.Operation) {
	if op != nil {
		fmt.Fprintf(w, "This takes over an unfinished %s: %s last worked on it %s ago, at %s.\n", op.Kind, op.Holder, shell.Age(op.Updated), op.Phase)
	}
}

func printStop(w io.Writer, stop *snapshot.Stop) {
	if stop == nil {
		return
	}
	if len(stop.Install) > 0 {
		fmt.Fprintln(w, "\nInstall the restore fence, for the whole cluster (if its policy is refused, workloads are scaled down instead):")
		for _, part := range stop.Install {
			fmt.Fprintln(w, "  "+part)
		}
	}
	switch {
	case len(stop.Pods) == 0:
		fmt.Fprintln(w, "\nNo pod needs to be stopped.")
	case stop.Method == snapshot.ByFence:
		fmt.Fprintf(w, "\nStop %s, and refuse new ones until the work is done:\n", words.Count(len(stop.Pods), "pod"))
	default:
		fmt.Fprintf(w, "\nStop %s, with their workloads scaled to zero until the work is done:\n", words.Count(len(stop.Pods), "pod"))
	}
	for _, pod := range stop.Pods {
		fmt.Fprintf(w, "  %s/%s (%s)\n", pod.Namespace, pod.Name, cmp.Or(pod.Owner, "no owner"))
	}
}

func printRestorePlan(w io.Writer, plan *snapshot.RestorePlan) {
	printUnfinished(w, plan.Unfinished)
	for _, v := range plan.Volumes {
		claim, from := v.Namespace+"/"+v.Claim, v.From
		switch {
		case plan.Outdated:
			fmt.Fprintf(w, "Let the pods of %s back, and remove its journal.\n  that restore ended before an etcd restore brought the journal back, so the volume is not touched\n", claim)
			continue
		case plan.Abort && plan.Unfinished != nil && plan.Unfinished.Kind == snapshot.OperationQuiesce:
			fmt.Fprintf(w, "Let the pods of %s back.\n", claim)
			continue
		case v.Deleted:
			fmt.Fprintf(w, "Give up the restore of %s, whose volume has been deleted.\n  the copy that was prepared is removed, and its snapshots are not touched\n", claim)
			continue
		case plan.Abort:
			fmt.Fprintf(w, "Roll %s back to how it was before the restore.\n  if it was swapped, what it holds now is kept as an undo copy\n", claim)
			continue
		case v.Swapped:
			fmt.Fprintf(w, "Finish restoring %s to snapshot %s\n  it has been swapped already, and is not restored a second time\n", claim, from.Name)
			continue
		}
		var facts []string
		if !from.Created.IsZero() {
			facts = []string{"taken " + from.Created.Local().Format("2006-01-02 15:04:05 MST"), shell.Age(from.Created) + " ago", words.Size(from.Size)}
		}
		facts = slices.DeleteFunc(append(facts, string(from.Consistency), "on "+strings.Trim(from.Host+"/"+from.Storage, "/")), func(fact string) bool { return fact == "" })
		if v.UndoCopy == "" {
			fmt.Fprintf(w, "Create claim %s from snapshot %s of %s\n  %s\n", claim, from.Name, from.Claim, strings.Join(facts, ", "))
			continue
		}
		fmt.Fprintf(w, "Restore %s to snapshot %s\n  %s\n  what it holds now is kept as %s\n", claim, from.Name, strings.Join(facts, ", "), v.UndoCopy)
		if v.GrowsFrom > 0 {
			fmt.Fprintf(w, "  its filesystem grows from %s to %s when a pod mounts it\n", words.Size(v.GrowsFrom), words.Size(v.Size))
		}
	}
	printStop(w, plan.Stop)
}

func explain(consistency snapshot.Consistency, volumes int) string {
	switch {
	case consistency == snapshot.Quiesced:
		return "quiesced: taken while the pods were stopped"
	case volumes > 1:
		return "crash-consistent: as after a power cut, with each pod's volumes at one instant"
	}
	return "crash-consistent: as after a power cut"
}

func warn(sh *shell.Shell, warnings []string) {
	for _, warning := range warnings {
		sh.Warn("%s", warning)
	}
}
