package shell

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/progress"
)

func piped(stdin string) (sh *Shell, stdout, stderr *bytes.Buffer) {
	stdout, stderr = new(bytes.Buffer), new(bytes.Buffer)
	return New(strings.NewReader(stdin), stdout, stderr, func(string) (string, bool) { return "", false }), stdout, stderr
}

func TestAPipeCannotConfirm(t *testing.T) {
	sh, _, _ := piped("yes\n")
	if err := sh.Confirm(t.Context(), false, "Go?"); err == nil || !strings.Contains(err.Error(), "--yes") {
		t.Errorf("Confirm = %v, want a refusal that names --yes", err)
	}
	if err := sh.ConfirmName(t.Context(), true, "Go?", "lab"); err != nil {
		t.Errorf("ConfirmName with --yes = %v", err)
	}
}

func TestExitCodesAndStreams(t *testing.T) {
	for _, tc := range []struct {
		name           string
		args           []string
		err            error
		code           int
		stdout, stderr string
	}{
		{name: "text", stdout: "one\n"},
		{name: "json", args: []string{"-o", "json"}, stdout: "{\n  \"n\": 1\n}\n"},
		{name: "yaml", args: []string{"-o", "yaml"}, stdout: "\"n\": 1\n"},
		{name: "an unknown format runs nothing", args: []string{"-o", "xml"}, code: 1, stderr: "use one of json, yaml"},
		{name: "an error", err: errors.New("no room"), code: 1, stdout: "one\n", stderr: "error: no room\n"},
		{name: "a quiet exit", err: ExitError{Code: 2}, code: 2, stdout: "one\n"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			sh, stdout, stderr := piped("")
			cmd := &cobra.Command{Use: "try"}
			output := AddOutputFlag(cmd)
			cmd.RunE = func(*cobra.Command, []string) error {
				return errors.Join(tc.err, output.Print(sh.Out, map[string]int{"n": 1}, func(w io.Writer) error {
					_, err := fmt.Fprintln(w, "one")
					return err
				}))
			}
			code := Execute(t.Context(), sh, Root(sh, cmd), append([]string{"try"}, tc.args...))
			if code != tc.code || stdout.String() != tc.stdout {
				t.Errorf("exit %d with stdout %q, want %d with %q", code, stdout, tc.code, tc.stdout)
			}
			if got := stderr.String(); !strings.Contains(got, tc.stderr) || (tc.stderr == "" && got != "") {
				t.Errorf("stderr is %q, want %q", got, tc.stderr)
			}
		})
	}
}

func TestAnInterruptSaysHowToGoOn(t *testing.T) {
	sh, _, stderr := piped("")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	cmd := &cobra.Command{Use: "try", RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Context().Err() }}
	if code := Execute(ctx, sh, Root(sh, cmd), []string{"try"}); code != 1 || !strings.Contains(stderr.String(), "same command again") {
		t.Errorf("exit %d with %q", code, stderr)
	}
}

func TestAPipeGetsPlainLines(t *testing.T) {
	sh, _, stderr := piped("")
	onEvent, stop := sh.Progress()
	onEvent.Report("cp-1", progress.Working, "starting")
	onEvent.Report("cp-1", progress.Done, "Ready")
	stop()
	if want := "cp-1: starting\ncp-1: Ready\n"; stderr.String() != want {
		t.Errorf("got %q, want %q", stderr, want)
	}
}

func TestTheBoardKeepsOneLineASubjectAndFitsTheTerminal(t *testing.T) {
	sh, _, _ := piped("")
	b, start := &board{sh: sh}, time.Unix(0, 0)
	b.record(progress.Event{Subject: "cp-1", State: progress.Working, Message: "starting"}, start)
	b.record(progress.Event{Subject: "worker-1", State: progress.Working, Message: "waiting for the guest agent"}, start)
	b.record(progress.Event{Subject: "cp-1", State: progress.Done, Message: "Ready"}, start.Add(2*time.Second))
	b.record(progress.Event{Subject: "pve1", State: progress.Warning, Message: "nearly full"}, start)
	now := start.Add(5 * time.Second)

	want := "warning: pve1: nearly full\n✓ cp-1         2s  Ready\n⠋ worker-1     5s  waiting f…\n"
	if got := b.frame(now, 30, 24); got != want {
		t.Errorf("first frame is\n%q, want\n%q", got, want)
	}
	want = "\x1b[2F\x1b[J⠋ worker-1     5s  waiting f…\n  and 1 more\n"
	if got := b.frame(now, 30, 3); got != want {
		t.Errorf("frame in a short terminal is\n%q, want\n%q", got, want)
	}
}

func TestATransferIsABarOnTheBoardAndFewLinesInALog(t *testing.T) {
	sh, _, stderr := piped("")
	b, l, start := &board{sh: sh}, &lines{sh: sh, logged: map[string]time.Time{}}, time.Unix(0, 0)
	for second := range 41 {
		e := progress.Event{Subject: "data", State: progress.Working, Message: "reading", Bytes: int64(second) << 20, TotalBytes: 160 << 20}
		b.record(e, start.Add(time.Duration(second)*time.Second))
		l.record(e, start.Add(time.Duration(second)*time.Second))
	}
	want := "⠋ data    40s  █████░░░░░░░░░░░░░░░ 40 MiB of 160 MiB, 1 MiB/s  reading\n"
	if got := b.frame(start.Add(40*time.Second), 80, 24); got != want {
		t.Errorf("the frame is\n%q, want\n%q", got, want)
	}
	if want := "data: reading, 0 B of 160 MiB\ndata: reading, 30 MiB of 160 MiB\n"; stderr.String() != want {
		t.Errorf("the log is %q, want %q", stderr, want)
	}
}
