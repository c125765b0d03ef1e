package clustercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/bars"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
)

var actions = []struct {
	change.Action
	sign  string
	style shell.Style
}{
	{change.Create, "+", shell.Green},
	{change.Update, "~", shell.Yellow},
	{change.Replace, "!", shell.Red},
	{change.Delete, "-", shell.Red},
}

// printPlan writes the steps to w, and the warnings, which are no result, to standard error.
func printPlan(sh *shell.Shell, w io.Writer, plan proposal) error {
	printTarget(w, plan)
	defer func() {
		for _, warning := range plan.Warnings {
			sh.Warn("%s", warning)
		}
	}()
	if len(plan.Steps) == 0 {
		_, err := fmt.Fprintf(w, "%s: nothing to do.\n", plan.Cluster)
		return err
	}
	printSteps(sh, w, plan.Steps)
	if slices.ContainsFunc(plan.Steps, func(s change.Step) bool { return s.Kind == change.Node }) && plan.Placement != nil {
		fmt.Fprintln(w)
		if err := bars.Memory(w, plan.Placement.Hosts, bars.Style{Color: sh.Color(w)}); err != nil {
			return err
		}
		fmt.Fprintln(w)
		if err := bars.HostLoss(w, plan.Placement.HostLoss); err != nil {
			return err
		}
	}
	if err := printKept(w, plan.Kept); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "\n%s\n", sh.Paint(w, shell.Bold, plan.Cluster+": "+summarize(plan.Steps)+"."))
	return err
}

func printTarget(w io.Writer, plan proposal) {
	target := connect.Target{Context: plan.Context, Server: plan.Server}.String()
	if plan.Context == "" {
		target = "Cluster: " + plan.Cluster + ", server " + plan.Server
	}
	fmt.Fprintf(w, "%s\nProxmox: %s\n\n", target, strings.ReplaceAll(strings.Join(plan.Proxmox, ", "), "/api2/json", ""))
}

// widestName keeps one long path from pushing every summary off the screen.
const widestName = 32

func printSteps(sh *shell.Shell, w io.Writer, steps []change.Step) {
	kindWidth, nameWidth := 0, 0
	for _, step := range steps {
		kindWidth = max(kindWidth, len(step.Kind))
		if len(step.Name) <= widestName {
			nameWidth = max(nameWidth, len(step.Name))
		}
	}
	// sharedBy has the nodes that get each change, and last the last step of one.
	sharedBy, last := map[change.Field][]string{}, 0
	for i, step := range steps {
		if step.Kind == change.Node {
			last = i
			for _, field := range step.Fields {
				sharedBy[field] = append(sharedBy[field], step.Name)
			}
		}
	}
	var shared []change.Field
	for i, step := range steps {
		for _, action := range actions {
			if action.Action != step.Action {
				continue
			}
			line := fmt.Sprintf("%s %-*s %-*s  ", sh.Paint(w, action.style, fmt.Sprintf("%s %-7s", action.sign, step.Action)), kindWidth, step.Kind, nameWidth, step.Name)
			if step.Reboots {
				line += sh.Paint(w, shell.Yellow, "[reboots] ")
			}
			fmt.Fprintln(w, strings.TrimRight(line+step.Summary, " "))
		}
		for _, field := range step.Fields {
			if step.Kind == change.Node && len(sharedBy[field]) > 1 {
				shared = lists.AppendNew(shared, field)
			} else {
				printField(sh, w, field)
			}
		}
		if i == last {
			printShared(sh, w, shared, sharedBy)
		}
	}
}

// printShared shows once each change that several nodes get.
func printShared(sh *shell.Shell, w io.Writer, fields []change.Field, nodes map[change.Field][]string) {
	for len(fields) > 0 {
		group := nodes[fields[0]]
		fmt.Fprintf(w, "    on %s:\n", words.List(group, "and"))
		fields = slices.DeleteFunc(fields, func(field change.Field) bool {
			same := slices.Equal(nodes[field], group)
			if same {
				printField(sh, w, field)
			}
			return same
		})
	}
}

func printField(sh *shell.Shell, w io.Writer, field change.Field) {
	note := ""
	if field.Drift {
		note = sh.Paint(w, shell.Faint, "  (changed by hand)")
	}
	if !strings.Contains(field.From+field.To, "\n") {
		fmt.Fprintf(w, "      %s: %s -> %s%s\n", field.Path, orNone(field.From), orNone(field.To), note)
		return
	}
	fmt.Fprintf(w, "      %s:%s\n", field.Path, note)
	from, to := slices.Collect(strings.Lines(field.From)), slices.Collect(strings.Lines(field.To))
	for len(from) > 0 && len(to) > 0 && from[0] == to[0] {
		from, to = from[1:], to[1:]
	}
	for len(from) > 0 && len(to) > 0 && from[len(from)-1] == to[len(to)-1] {
		from, to = from[:len(from)-1], to[:len(to)-1]
	}
	for _, line := range from {
		fmt.Fprintln(w, "       ", sh.Paint(w, shell.Red, "- "+strings.TrimSuffix(line, "\n")))
	}
	for _, line := range to {
		fmt.Fprintln(w, "       ", sh.Paint(w, shell.Green, "+ "+strings.TrimSuffix(line, "\n")))
	}
}

func orNone(value string) string {
	if value == "" {
		return "(none)"
	}
	return value
}

func summarize(steps []change.Step) string {
	count := func(match func(change.Step) bool) (n int) {
		for _, step := range steps {
			if match(step) {
				n++
			}
		}
		return n
	}
	var parts []string
	for _, action := range actions {
		if n := count(func(s change.Step) bool { return s.Action == action.Action }); n > 0 {
			parts = append(parts, fmt.Sprintf("%d to %s", n, action.Action))
		}
	}
	if n := count(func(s change.Step) bool { return s.Reboots }); n > 0 {
		parts = append(parts, fmt.Sprintf("%d to reboot", n))
	}
	return strings.Join(parts, ", ")
}

func printKept(w io.Writer, kept []cluster.Kept) error {
	if len(kept) == 0 {
		return nil
	}
	fmt.Fprintln(w)
	table := shell.Table(w, "KEPT", "NAME", "HOST", "CLAIM")
	for _, k := range kept {
		table.Row(string(k.Kind), k.Name, k.Host, k.Claim)
	}
	return table.Flush()
}

func (s *source) printResult(w io.Writer, plan *cluster.Plan, result *change.Result, took time.Duration, err error) {
	fmt.Fprintln(w)
	if result.Backup != "" {
		fmt.Fprintln(w, "etcd was backed up to", result.Backup)
	}
	if err != nil {
		fmt.Fprintf(w, "%s: stopped with %d of %d steps done.\n", plan.Cluster, len(result.Done), len(plan.Steps))
		// Every command says this after Ctrl-C.
		if s.planID != "" {
			fmt.Fprintln(w, "What is left is another plan, with another ID: plan again.")
		} else if !errors.Is(err, context.Canceled) && !errors.Is(err, cluster.ErrStalePlan) {
			fmt.Fprintln(w, "Running the same command again goes on from here.")
		}
		return
	}
	if took = took.Round(100 * time.Millisecond); len(result.Warnings) == 0 {
		fmt.Fprintf(w, "%s: done in %s.\n", plan.Cluster, took)
	} else {
		fmt.Fprintf(w, "%s: done in %s, with %s:\n  %s\n", plan.Cluster, took, words.Count(len(result.Warnings), "warning"), strings.Join(result.Warnings, "\n  "))
	}
	commands := connect.ClusterCommands(s.cmd, plan.Cluster)
	created := func(kind change.Kind) bool {
		return slices.ContainsFunc(result.Done, func(s change.Step) bool { return s.Kind == kind && s.Action == change.Create })
	}
	if created(change.Etcd) {
		fmt.Fprintln(w, "To print its kubeconfig:", commands.Plugin("kubeconfig"))
	}
	if created(change.Volume) {
		fmt.Fprintln(w, "To get the earlier cluster's claims back, before you apply their manifests:", commands.Plugin("recover", "-A"))
	} else if slices.ContainsFunc(plan.Kept, func(k cluster.Kept) bool { return k.Kind == cluster.KeptVolume }) {
		fmt.Fprintln(w, "To get the claims back, apply the file again, and then with its kubeconfig:", commands.Plugin("recover", "-A"))
	}
}
