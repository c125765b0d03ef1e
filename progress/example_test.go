package progress_test

import (
	"fmt"

	"github.com/kubepve/kubepve/progress"
)

func ExampleFunc() {
	var onEvent progress.Func = func(e progress.Event) { fmt.Println(e) }

	onEvent.Report("lab-cp-1", progress.Working, "creating VM %d", 100)
	onEvent.Report("lab-cp-1", progress.Warning, "its host is nearly full")
	// Output:
	// lab-cp-1: creating VM 100
	// lab-cp-1: warning: its host is nearly full
}

func ExampleFunc_In() {
	onEvent := progress.Func(func(e progress.Event) { fmt.Println(e.Step, "-", e) })
	onEvent.In("drain").Report("lab-cp-1", progress.Working, "evicting %d pods", 3)
	// Output: drain - lab-cp-1: evicting 3 pods
}
