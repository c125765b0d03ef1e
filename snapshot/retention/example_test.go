package retention_test

import (
	"fmt"
	"time"

	"github.com/kubepve/kubepve/snapshot/retention"
)

func ExamplePolicy_Apply() {
	day := func(n int) time.Time { return time.Date(2026, time.January, n, 3, 0, 0, 0, time.UTC) }
	copies := []retention.Copy{
		{Volume: "data", Created: day(5), Named: true},
		{Volume: "data", Created: day(6)},
		{Volume: "data", Created: day(7)},
		{Volume: "data", Created: day(13)},
	}
	for i, reasons := range (retention.Policy{Daily: 1, Weekly: 2}).Apply(copies, day(14)) {
		fmt.Println(copies[i].Created.Format(time.DateOnly), reasons)
	}
	// Output:
	// 2026-01-05 [named]
	// 2026-01-06 []
	// 2026-01-07 [weekly]
	// 2026-01-13 [daily weekly]
}
