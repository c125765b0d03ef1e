package spec

import "github.com/kubepve/kubepve/internal/yamlfile"

// Problem is one thing wrong with a spec. File and Line are empty for a spec
// that was built in Go.
type Problem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Field   string `json:"field,omitempty"` // such as "spec.pools[0].memory"
	Message string `json:"message"`
}

// Error returns the problem as "file:line: field: message".
func (p Problem) Error() string { return yamlfile.Problem(p).Error() }

// Error lists everything wrong with a spec.
type Error struct {
	Problems []Problem
}

// Error returns the problems, one a line.
func (e *Error) Error() string {
	var list yamlfile.Error
	for _, p := range e.Problems {
		list.Problems = append(list.Problems, yamlfile.Problem(p))
	}
	return list.Error()
}

func newError(problems []yamlfile.Problem) error {
	if len(problems) == 0 {
		return nil
	}
	return &Error{Problems: publish(problems)}
}

func publish(problems []yamlfile.Problem) []Problem {
	var public []Problem
	for _, p := range problemsIn(yamlfile.Join(problems...)) {
		public = append(public, Problem(p))
	}
	return public
}
