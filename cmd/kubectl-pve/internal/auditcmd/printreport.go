package auditcmd

import (
	"fmt"
	"io"
	"strings"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
)

// shownOfEach keeps one check from burying the others.
const shownOfEach = 5

var severityStyles = map[audit.Severity]shell.Style{audit.Error: shell.Red, audit.Warning: shell.Yellow, audit.Info: shell.Cyan}

func (c *connection) describeFinding(w io.Writer, f audit.Finding) string {
	sh := c.sh
	text := fmt.Sprintf("%s %s\n  %s\n", sh.Paint(w, severityStyles[f.Severity], string(f.Severity)), sh.Paint(w, shell.Bold, f.ID), f.Summary)
	for _, evidence := range f.Evidence {
		text += "  - " + evidence + "\n"
	}
	if len(f.Repairs) > 0 {
		return text + "  mend: " + c.cluster.Commands.Plugin("doctor", "--fix") + "\n    or: " + f.Mend + "\n"
	}
	return text + "  mend: " + f.Mend + "\n"
}

func (c *connection) printReport(w io.Writer, report *audit.Report, all bool) error {
	sh := c.sh
	var out strings.Builder
	var hidden []audit.Check
	shown, more := map[audit.Check]int{}, map[audit.Check]int{}
	for _, f := range report.Findings {
		if all || f.Severity != audit.Info && shown[f.Check] < shownOfEach {
			shown[f.Check]++
			fmt.Fprintln(&out, c.describeFinding(w, f))
		} else if more[f.Check]++; more[f.Check] == 1 {
			hidden = append(hidden, f.Check)
		}
	}

	var reasons []string
	byReason, incomplete := map[string][]audit.Check{}, map[audit.Check]bool{}
	for _, gap := range report.NotChecked {
		if byReason[gap.Reason] == nil {
			reasons = append(reasons, gap.Reason)
		}
		byReason[gap.Reason], incomplete[gap.Check] = append(byReason[gap.Reason], gap.Check), true
	}
	for _, reason := range reasons {
		fmt.Fprintf(&out, "%s %s\n  %s\n\n", sh.Paint(w, shell.Yellow, "not checked"), joinChecks(byReason[reason], ", "), strings.ReplaceAll(reason, "\n", "\n  "))
	}
	if all && len(report.Passed) > 0 {
		fmt.Fprintf(&out, "%s %s\n\n", sh.Paint(w, shell.Green, "passed"), joinChecks(report.Passed, ", "))
	}

	fmt.Fprintf(&out, "%s, %s; %s passed", words.Count(report.Count(audit.Error), "error"), words.Count(report.Count(audit.Warning), "warning"), words.Count(len(report.Passed), "check"))
	if len(incomplete) > 0 {
		fmt.Fprintf(&out, ", %d not checked in full", len(incomplete))
	}
	fmt.Fprintln(&out, ".")
	for _, check := range hidden {
		what := "for information"
		if shown[check] > 0 {
			what = "more"
		}
		fmt.Fprintf(&out, "%s: %d %s, shown with --all\n", check, more[check], what)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func joinChecks(checks []audit.Check, separator string) string {
	names := make([]string, len(checks))
	for i, check := range checks {
		names[i] = string(check)
	}
	return strings.Join(names, separator)
}
