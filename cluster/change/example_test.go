package change_test

import (
	"fmt"

	"github.com/kubepve/kubepve/cluster/change"
)

// A program can refuse a plan that disturbs running nodes.
func ExampleStep() {
	steps := []change.Step{
		{Action: change.Create, Kind: change.Node, Name: "lab-worker-4"},
		{Action: change.Update, Kind: change.Node, Name: "lab-cp-1", Reboots: true},
	}
	for _, step := range steps {
		if step.Reboots || step.Action == change.Delete {
			fmt.Println("needs approval:", step)
		}
	}
	// Output: needs approval: update node lab-cp-1
}
