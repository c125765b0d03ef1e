package script

import (
	"fmt"
	"strconv"
	"strings"
)

// Whole is the item of a script that does one thing, and of a failure that
// ends a batch.
const Whole = -1

// Pause is the item as which the watchdog of a paused VM answers.
const Pause = -2

// Answer is what a script said about one item of its work.
type Answer struct {
	// Reason is empty for success, and otherwise one of the words that the
	// scripts pass to "fail".
	Reason string
	// Text is the message of a failure, or the values of a success.
	Text string
}

// Scan reads the values of a success.
func (a Answer) Scan(values ...any) error {
	if _, err := fmt.Sscan(a.Text, values...); err != nil {
		return fmt.Errorf("the host's answer %q is not understood: %w", a.Text, err)
	}
	return nil
}

// Answers returns a script's answers by item. An item has none if the script
// was cut off, and then its outcome is unknown.
func Answers(output []byte) map[int]Answer {
	answers := map[int]Answer{}
	for line := range strings.Lines(string(output)) {
		line, whole := strings.CutSuffix(line, "\n")
		verdict, rest, _ := strings.Cut(line, " ")
		number, rest, _ := strings.Cut(rest, " ")
		item, err := strconv.Atoi(number)
		if !whole || err != nil {
			continue
		}
		if reason, message, _ := strings.Cut(rest, " "); verdict == "fail" && reason != "" {
			answers[item] = Answer{Reason: reason, Text: message}
		} else if _, answered := answers[item]; verdict == "ok" && !answered {
			answers[item] = Answer{Text: rest}
		}
	}
	return answers
}
