package placecmd

import (
	"fmt"
	"io"
	"strconv"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/bars"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/placement"
)

// result is what -o json prints for a plan.
type result struct {
	Status string `json:"status"`
	*placement.Plan
	Moves       []placement.Move `json:"moves,omitzero"`
	FewestMoves *bool            `json:"fewestMoves,omitempty"`
	Headroom    []placement.Room `json:"headroom,omitempty"`
}

// refusalResult is what -o json prints where there is no plan.
type refusalResult struct {
	Status      string   `json:"status"`
	Assignments struct{} `json:"assignments"`
	*placement.Refusal
}

func refused(refusal *placement.Refusal) refusalResult {
	if refusal.Proved {
		return refusalResult{Status: "infeasible", Refusal: refusal}
	}
	return refusalResult{Status: "unknown", Refusal: refusal}
}

func (r result) print(w io.Writer, sh *shell.Shell, current map[string]string) error {
	sections := []func() error{
		func() error { return r.printVMs(w, current) },
		func() error { return bars.Memory(w, r.Hosts, bars.Style{Color: sh.Color(w)}) },
	}
	if len(r.HostLoss) > 0 {
		sections = append(sections, func() error { return bars.HostLoss(w, r.HostLoss) })
	}
	if r.FewestMoves != nil {
		sections = append(sections, func() error { return r.printMoves(w) })
	}
	if len(r.Headroom) > 0 {
		sections = append(sections, func() error { return r.printHeadroom(w) })
	}
	for i, section := range sections {
		if i > 0 {
			fmt.Fprintln(w)
		}
		if err := section(); err != nil {
			return err
		}
	}
	return nil
}

func (r result) printVMs(w io.Writer, current map[string]string) error {
	table := shell.Table(w, "VM", "HOST", "CHANGE")
	for _, host := range r.Hosts {
		for _, vm := range host.VMs {
			change := "from " + current[vm]
			switch current[vm] {
			case "":
				change = "new"
			case host.Name:
				change = "stays"
			}
			table.Row(vm, host.Name, change)
		}
	}
	for _, vm := range r.Removed {
		table.Row(vm, current[vm], "removed")
	}
	return table.Flush()
}

func (r result) printMoves(w io.Writer) error {
	if len(r.Moves) == 0 {
		_, err := fmt.Fprintln(w, "No VM needs to move.")
		return err
	}
	table := shell.Table(w, "MOVE", "VM", "FROM", "TO")
	for i, move := range r.Moves {
		table.Row(strconv.Itoa(i+1), move.VM, move.From, move.To)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	verdict := "No fewer moves will do."
	if !*r.FewestMoves {
		verdict = "These are the fewest moves found; a larger --budget may find fewer."
	}
	_, err := fmt.Fprintln(w, verdict)
	return err
}

func (r result) printHeadroom(w io.Writer) error {
	for _, room := range r.Headroom {
		more := strconv.Itoa(room.More)
		if !room.Exact {
			more = "at least " + more
		}
		if _, err := fmt.Fprintf(w, "Room for %s more in %s. With one beyond that, %s.\n", more, room.Group, room.Reason); err != nil {
			return err
		}
	}
	return nil
}
