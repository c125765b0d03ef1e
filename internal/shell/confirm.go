package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

var (
	errDeclined   = errors.New("not confirmed; nothing was changed")
	errNoTerminal = errors.New("there is no terminal to ask on, so nothing was changed; pass --yes to go ahead")
)

// AddYesFlag adds --yes.
func AddYesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "go ahead without asking")
}

// Confirm returns nil if yes is set or the user agrees.
func (s *Shell) Confirm(ctx context.Context, yes bool, question string) error {
	return s.ask(ctx, yes, question+" [y/N] ", func(answer string) bool {
		return strings.EqualFold(answer, "y") || strings.EqualFold(answer, "yes")
	})
}

// ConfirmName returns nil if yes is set or the user types the name.
func (s *Shell) ConfirmName(ctx context.Context, yes bool, question, name string) error {
	return s.ask(ctx, yes, fmt.Sprintf("%s Type %q to go ahead: ", question, name), func(answer string) bool {
		return answer == name
	})
}

func (s *Shell) ask(ctx context.Context, yes bool, prompt string, agrees func(string) bool) error {
	if yes {
		return nil
	}
	if s.stdinUsed || !IsTerminal(s.In) {
		return errNoTerminal
	}
	fmt.Fprint(s.Err, "\n", prompt)
	answer := make(chan string, 1)
	go func() { answer <- readLine(s.In) }()
	select {
	case <-ctx.Done():
		fmt.Fprintln(s.Err)
		return errDeclined
	case text := <-answer:
		if !agrees(strings.TrimSpace(text)) {
			return errDeclined
		}
		return nil
	}
}

// readLine reads without a buffer, to leave later answers for later questions.
func readLine(r io.Reader) string {
	var line []byte
	var b [1]byte
	for {
		if _, err := io.ReadFull(r, b[:]); err != nil || b[0] == '\n' {
			return string(line)
		}
		line = append(line, b[0])
	}
}
