package change_test

import (
	"errors"
	"testing"

	"github.com/kubepve/kubepve/cluster/change"
)

func node(action change.Action, summary string, fields ...change.Field) change.Step {
	return change.Step{Action: action, Kind: change.Node, Name: "lab-worker-1", Summary: summary, Fields: fields}
}

var (
	cores  = change.Field{Path: "vm.cores", From: "2", To: "4"}
	memory = change.Field{Path: "vm.memory", From: "4096", To: "8192"}
)

func TestApprovalCoversLessAndNeverMore(t *testing.T) {
	rebooting, other := node(change.Update, "", cores), node(change.Update, "", cores)
	rebooting.Reboots, other.Name = true, "lab-worker-2"
	for name, test := range map[string]struct {
		approved, fresh change.Step
		covered         bool
	}{
		"fewer fields":             {node(change.Update, "", cores, memory), node(change.Update, "", cores), true},
		"more fields":              {node(change.Update, "", cores), node(change.Update, "", cores, memory), false},
		"another old value":        {node(change.Update, "", cores), node(change.Update, "", change.Field{Path: "vm.cores", From: "8", To: "4"}), false},
		"a reboot":                 {node(change.Update, "", cores), rebooting, false},
		"no reboot after all":      {rebooting, node(change.Update, "", cores), true},
		"another node":             {node(change.Update, "", cores), other, false},
		"the rest of a creation":   {node(change.Create, "worker"), node(change.Update, "", cores), true},
		"a replacement":            {node(change.Create, "worker"), node(change.Replace, "worker"), false},
		"the same deletion":        {node(change.Delete, "disk-0"), node(change.Delete, "disk-0"), true},
		"a deletion of more disks": {node(change.Delete, "disk-0"), node(change.Delete, "disk-0, disk-1"), false},
	} {
		if got := change.Covered(test.approved, test.fresh); got != test.covered {
			t.Errorf("%s: covered is %t", name, got)
		}
	}
}

func TestAnyEditOfAPlanIsNoticed(t *testing.T) {
	planned := []change.Step{node(change.Update, "", cores), node(change.Delete, "")}
	if err := change.Unedited(change.Clone(planned), planned); err != nil {
		t.Errorf("a copy: %v", err)
	}
	for name, edit := range map[string]func([]change.Step) []change.Step{
		"a step removed":  func(s []change.Step) []change.Step { return s[:1] },
		"all removed":     func([]change.Step) []change.Step { return nil },
		"a step added":    func(s []change.Step) []change.Step { return append(s, s[0]) },
		"steps swapped":   func(s []change.Step) []change.Step { return []change.Step{s[1], s[0]} },
		"a field changed": func(s []change.Step) []change.Step { s[0].Fields[0].To = "3"; return s },
	} {
		if err := change.Unedited(edit(change.Clone(planned)), planned); !errors.Is(err, change.ErrStalePlan) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
