package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxProblems bounds the work and the message for a file that is not what it should be at all.
const maxProblems = 100

// Problem is one thing wrong with a file.
type Problem struct {
	File    string
	Line    int    // from 1, or 0 if there is none
	Field   string // such as "hosts[0].memory"
	Message string
}

// Error returns the problem as "file:line: field: message".
func (p Problem) Error() string {
	place := p.File
	if p.Line > 0 {
		place = cmp.Or(place, "input") + ":" + strconv.Itoa(p.Line)
	}
	parts := slices.DeleteFunc([]string{place, p.Field, p.Message}, func(s string) bool { return s == "" })
	return strings.Join(parts, ": ")
}

// Error lists everything wrong with a file, in the order of its lines.
type Error struct {
	Problems []Problem
}

func (e *Error) Error() string {
	if len(e.Problems) == 1 {
		return e.Problems[0].Error()
	}
	var b strings.Builder
	if len(e.Problems) >= maxProblems {
		b.WriteString("at least ")
	}
	fmt.Fprintf(&b, "%d problems:", len(e.Problems))
	for _, p := range e.Problems {
		b.WriteString("\n  " + p.Error())
	}
	return b.String()
}

// Join returns an *Error with the problems sorted by line and each stated
// once, or nil if there are none.
func Join(problems ...Problem) error {
	if len(problems) == 0 {
		return nil
	}
	seen := map[Problem]bool{}
	problems = slices.DeleteFunc(slices.Clone(problems), func(p Problem) bool {
		repeated := seen[p]
		seen[p] = true
		return repeated
	})
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{Problems: problems[:min(len(problems), maxProblems)]}
}

func problemAt(file string, line int, format string, args ...any) error {
	return Join(Problem{File: file, Line: line, Message: fmt.Sprintf(format, args...)})
}
