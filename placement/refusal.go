package placement

import (
	"fmt"
	"strings"
)

// A Refusal is the error for a valid problem that got no plan.
type Refusal struct {
	// Proved says that no plan exists. Otherwise the budget ran out first.
	Proved bool `json:"proved"`

	// Constraint is what stands in the way, and Reason says so with figures.
	Constraint Constraint `json:"constraint"`
	Reason     string     `json:"reason"`
	// Resource is "cpu", "memory", "storage NAME" or "device NAME" if one resource is to blame.
	Resource string `json:"resource,omitempty"`
	// Need and Have are the figures of a proof by counting: an amount of
	// Resource, or a number of VMs if Resource is empty.
	Need int64 `json:"need"`
	Have int64 `json:"have"`

	// Fit of the Wanted VMs have a plan together, and Short says which groups
	// then go without.
	Wanted int         `json:"wanted"`
	Fit    int         `json:"fit"`
	Short  []Shortfall `json:"short,omitempty"`

	// Suggestions are alternatives. Each one was solved before it was offered.
	Suggestions []Suggestion `json:"suggestions,omitempty"`
}

// A Shortfall says how many VMs of a group would fit.
type Shortfall struct {
	Group  string `json:"group"`
	Wanted int    `json:"wanted"`
	Fit    int    `json:"fit"`
}

// A Suggestion is the smallest change of its kind that was found to give a plan.
type Suggestion struct {
	// Change says it in words: "4 GiB more memory on pve2".
	Change string `json:"change"`
	// Problem is the refused problem with that change made.
	Problem Problem `json:"-"`
}

func (r *Refusal) Error() string {
	var b strings.Builder
	switch {
	case r.Constraint == MoveOrder:
	case r.Proved:
		b.WriteString("no placement exists: ")
	default:
		b.WriteString("no placement found: ")
	}
	b.WriteString(r.Reason)
	if len(r.Short) > 0 {
		short := make([]string, len(r.Short))
		for i, s := range r.Short {
			short[i] = fmt.Sprintf("%d of %d in %s", s.Fit, s.Wanted, s.Group)
		}
		fmt.Fprintf(&b, "\n%d of %s would fit (%s)", r.Fit, plural(r.Wanted, "VM"), list(short))
	}
	for i, s := range r.Suggestions {
		if i == 0 {
			b.WriteString("\nthere is a plan with " + s.Change)
		} else {
			b.WriteString(", or " + s.Change)
		}
	}
	return b.String()
}

// An InputError is one fault of a [Problem].
type InputError struct {
	// Field leads to the fault, in the words of the Placement file: "groups[2].memory".
	Field   string
	Message string
}

func (e *InputError) Error() string { return e.Message }
