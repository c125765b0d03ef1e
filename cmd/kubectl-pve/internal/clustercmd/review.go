package clustercmd

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/shell"
)

// printReview is printPlan with what it takes to apply the plan elsewhere.
func printReview(sh *shell.Shell, w io.Writer, plan proposal) error {
	if err := printPlan(sh, w, plan); err != nil {
		return err
	}
	if slices.ContainsFunc(plan.Rights, func(r change.Right) bool { return len(r.Missing) > 0 }) {
		fmt.Fprint(w, "\nThis token cannot apply the plan, which needs these rights (* marks what it lacks):\n\n")
		if err := printRights(w, plan.Rights, "*"); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
	_, err := fmt.Fprintln(w, "Plan ID:", plan.ID)
	return err
}

func printRights(w io.Writer, rights []change.Right, markOfMissing string) error {
	table := shell.Table(w, "PATH", "TO", "PRIVILEGES")
	for _, right := range rights {
		privileges := slices.Clone(right.Privileges)
		for i, privilege := range privileges {
			if slices.Contains(right.Missing, privilege) {
				privileges[i] += markOfMissing
			}
		}
		table.Row(right.Path, right.Why, strings.Join(privileges, " "))
	}
	return table.Flush()
}

// printMarkdown writes a plan for a pull request. All text that is not ours, but
// for the cluster's name, which is a DNS label, stands in code blocks: there no
// markup, mention or link has an effect.
func printMarkdown(sh *shell.Shell, w io.Writer, plan proposal) error {
	var out, target, steps, warnings, rights strings.Builder
	headline := "nothing to do"
	if len(plan.Steps) > 0 {
		headline = summarize(plan.Steps)
	}
	fmt.Fprintf(&out, "### `%s`: %s\n", plan.Cluster, headline)
	printTarget(&target, plan)
	writeBlock(&out, "", "text", target.String())

	printSteps(sh, &steps, onOwnLines(plan.Steps))
	writeBlock(&out, "", "diff", steps.String())
	if plan.Partial {
		out.WriteString("\nA part of the cluster is down or half made. This plan brings it up, and another may follow.\n")
	}
	for _, warning := range plan.Warnings {
		fmt.Fprintln(&warnings, oneLine(warning))
	}
	writeBlock(&out, "Warnings", "text", warnings.String())
	if len(plan.Rights) > 0 {
		if err := printRights(&rights, plan.Rights, ""); err != nil {
			return err
		}
		writeBlock(&out, "Rights that `apply` needs in Proxmox", "text", rights.String())
	}
	fmt.Fprintf(&out, "\nPlan ID: `%s`\n", plan.ID)
	_, err := io.WriteString(w, out.String())
	return err
}

// onOwnLines keeps a line break in a name from passing for another step.
func onOwnLines(steps []change.Step) []change.Step {
	steps = change.Clone(steps)
	for i := range steps {
		step := &steps[i]
		step.Name, step.Summary = oneLine(step.Name), oneLine(step.Summary)
		for j := range step.Fields {
			step.Fields[j].Path = oneLine(step.Fields[j].Path)
		}
	}
	return steps
}

func oneLine(text string) string { return strings.ReplaceAll(text, "\n", `\n`) }

var backticks = regexp.MustCompile("`+")

// writeBlock writes a code block that nothing in text can end, unless text is empty.
// Characters that would move or hide others are spelled out.
func writeBlock(out *strings.Builder, title, language, text string) {
	if text == "" {
		return
	}
	if title != "" {
		fmt.Fprintf(out, "\n#### %s\n", title)
	}
	fence := "```"
	for _, run := range backticks.FindAllString(text, -1) {
		fence = max(fence, run+"`")
	}
	fmt.Fprintf(out, "\n%s%s\n", fence, language)
	for _, r := range strings.TrimRight(text, "\n") {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	fmt.Fprintf(out, "\n%s\n", fence)
}
