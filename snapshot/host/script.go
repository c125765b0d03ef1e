package host

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// started is the first line that a script prints. What comes before it is the
// chatter of a login shell.
const started = "kubepve: script started\n"

// frame makes a script one compound command. A shell runs none of that until
// it has read all of it, so a script that is cut short in transit does nothing.
// The script survives the loss of its terminal and of its reader.
func frame(script string) string {
	return "{\ntrap '' HUP PIPE\nprintf '" + started + "'\n" + script + "\n} </dev/null\n"
}

// outcome is what became of a script.
type outcome struct {
	started bool
	stdout  []byte
	stderr  string
	err     error
}

// feed gives a script to a command that leads to a shell. When ctx ends it
// returns at once, and leaves the command to the caller's choice of exec.Command
// or exec.CommandContext.
func feed(ctx context.Context, cmd *exec.Cmd, script string) outcome {
	if err := context.Cause(ctx); err != nil {
		return outcome{err: err}
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(frame(script)), &stdout, &stderr
	detach(cmd)
	done := make(chan error, 1)
	go func() { done <- cmd.Run() }()

	select {
	case <-ctx.Done():
		return outcome{err: context.Cause(ctx)}
	case err := <-done:
		_, output, ok := bytes.Cut(stdout.Bytes(), []byte(started))
		return outcome{started: ok, stdout: output, stderr: oneLine(stderr.String()), err: err}
	}
}

func (o outcome) result(ctx context.Context, host string) ([]byte, error) {
	switch {
	case o.started && o.err == nil:
		return o.stdout, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("waiting for a command on %s: %w", host, context.Cause(ctx))
	case !o.started:
		return nil, unreachable(host, o.stderr, o.err)
	case o.stderr == "":
		return o.stdout, fmt.Errorf("a command on %s ended early: %w", host, o.err)
	}
	return o.stdout, fmt.Errorf("on %s: %s (%w)", host, o.stderr, o.err)
}

// advice says what to do about the usual complaints of ssh and sudo.
var advice = []struct{ complaint, next string }{
	{"Host key verification failed", "connect once with ssh to check the host's key and record it"},
	{"Could not resolve hostname", "give the host's address with --host NAME=ADDR, or add the host to your SSH config"},
	{"Permission denied", "add a key that the host accepts to your agent or SSH config, and check the user name"},
	{"sudo:", "allow this user to run /bin/sh through sudo without a password, or log in as root"},
	{"executable file not found", "install it, or add its directory to PATH"},
}

func unreachable(host, stderr string, err error) error {
	reason := stderr
	if reason == "" && err != nil {
		reason = err.Error()
	} else if reason == "" {
		reason = "the login did not start a shell"
	}
	for _, a := range advice {
		if strings.Contains(reason, a.complaint) {
			return fmt.Errorf("%w on %s: %s; %s", ErrUnreachable, host, strings.TrimSuffix(reason, "."), a.next)
		}
	}
	return fmt.Errorf("%w on %s: %s", ErrUnreachable, host, reason)
}

func oneLine(s string) string { return strings.Join(strings.Fields(s), " ") }

// local is this machine.
type local struct {
	name  string
	shell []string
}

func (l local) Run(ctx context.Context, script string) ([]byte, error) {
	// Without the context: a script that swaps a volume must not be killed.
	return feed(ctx, exec.Command(l.shell[0], l.shell[1:]...), script).result(ctx, l.name)
}
