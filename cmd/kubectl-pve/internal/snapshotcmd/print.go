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
type table struct{ namespace, cluster, wide bool }

func (t table) pick(cluster, namespace string, usual, wide []string) []string {
	if t.namespace {
		usual = slices.Insert(usual, 0, namespace)
	}
	if t.cluster {
		usual = slices.Insert(usual, 0, cluster)
	}
	if t.wide {
		usual = append(usual, wide...)
	}
	return usual
}

func (t table) print(w io.Writer, snapshots []snapshot.Snapshot) error {
	rows := shell.Table(w, t.pick("CLUSTER", "NAMESPACE", []string{"CLAIM", "NAME", "AGE", "SIZE", "STORAGE", "TYPE"}, []string{"HOST", "CREATED", "HANDLE"})...)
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
		rows.Row(t.pick(snapshot.ShortID(s.Cluster), s.Namespace,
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
	printNamespaces(w, plan)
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
			fmt.Fprintf(w, "Finish restoring %s to %s\n  it has been swapped already, and is not restored a second time\n", claim, source(from))
			continue
		}
		var facts []string
		if !from.Created.IsZero() {
			facts = []string{"taken " + from.Created.Local().Format("2006-01-02 15:04:05 MST"), shell.Age(from.Created) + " ago", words.Size(from.Size)}
		}
		where := "on " + place(from.Host, from.Storage)
		if from.Kind == snapshot.FromBackup {
			where = "of a volume " + where
		}
		facts = slices.DeleteFunc(append(facts, string(from.Consistency), where), func(fact string) bool { return fact == "" })
		if v.UndoCopy == "" {
			fmt.Fprintf(w, "Create claim %s from %s of %s\n  %s\n  its volume is made on %s\n",
				claim, source(from), strings.TrimPrefix(from.Namespace+"/", v.Namespace+"/")+from.Claim, strings.Join(facts, ", "), place(v.Host, v.Storage))
			continue
		}
		fmt.Fprintf(w, "Restore %s to %s\n  %s\n", claim, source(from), strings.Join(facts, ", "))
		if v.Copied && from.Kind == snapshot.FromBackup {
			fmt.Fprintln(w, "  it is downloaded and checked first, while the pods run")
		} else if v.Copied {
			fmt.Fprintln(w, "  it is of an earlier volume of the claim, and is copied first, while the pods run")
		}
		fmt.Fprintf(w, "  what it holds now is kept as %s\n", v.UndoCopy)
		if v.GrowsFrom > 0 {
			fmt.Fprintf(w, "  its filesystem grows from %s to %s when a pod mounts it\n", words.Size(v.GrowsFrom), words.Size(v.Size))
		}
	}
	printStop(w, plan.Stop)
}

func printNamespaces(w io.Writer, plan *snapshot.RestorePlan) {
	for _, name := range plan.Namespaces {
		fmt.Fprintln(w, "Create namespace", name)
	}
}

func place(host, storage string) string { return strings.TrimPrefix(host+"/"+storage, "/") }

// source names what a volume is restored from.
func source(from snapshot.Snapshot) string {
	switch from.Kind {
	case snapshot.FromDisk:
		return "its disk"
	case snapshot.FromBackup:
		return "backup " + from.Name
	}
	return "snapshot " + from.Name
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
