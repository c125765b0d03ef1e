package bars_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/bars"
	"github.com/kubepve/kubepve/placement"
)

const GiB = 1 << 30

func ExampleMemory() {
	_ = bars.Memory(os.Stdout, []placement.HostUsage{
		{Name: "pve1", Memory: placement.Usage{Total: 64 * GiB, Reserved: 4 * GiB, Others: 12 * GiB, Existing: 16 * GiB, New: 8 * GiB}},
		{Name: "pve2", Memory: placement.Usage{Total: 32 * GiB, Others: 24 * GiB, Existing: 12 * GiB}, Excluded: true},
		{Name: "pve3", Offline: true},
	}, bars.Style{Width: 16})
	// Output:
	// HOST   MEMORY             FREE
	// pve1   ▒▒▒▒████++······   24 GiB of 64 GiB
	// pve2   ▒▒▒▒▒███           over-full by 4 GiB, excluded
	// pve3                      offline
	//        ▒ others and reserve  █ ours  + new  · free
}

func ExampleHostLoss() {
	_ = bars.HostLoss(os.Stdout, []placement.HostLoss{
		{Host: "pve1", ControlPlanes: 3, ControlPlanesLeft: 1, NoRoom: []string{"db-1", "db-2"}},
		{Host: "pve2", ControlPlanes: 3, ControlPlanesLeft: 2, KeepsQuorum: true},
	})
	// Output:
	// IF LOST   ETCD                    NO ROOM FOR
	// pve1      loses quorum (1 of 3)   db-1, db-2
	// pve2      keeps quorum (2 of 3)   -
}

func TestBarKeepsItsWidthAndHidesNoPart(t *testing.T) {
	escapes := regexp.MustCompile("\x1b\\[[0-9]+m")
	for _, c := range []struct {
		used, total int64
		want        string
	}{
		{0, 0, "··········"},
		{0, 100, "··········"},
		{1, 1 << 40, "█·········"},
		{50, 100, "█████·····"},
		{999, 1000, "█████████·"},
		{150, 100, "██████████"},
	} {
		if got := bars.Bar(c.used, c.total, bars.Style{Width: 10}); got != c.want {
			t.Errorf("%d of %d is %q, want %q", c.used, c.total, got, c.want)
		}
		colored := bars.Bar(c.used, c.total, bars.Style{Width: 10, Color: true})
		if colored == c.want || escapes.ReplaceAllString(colored, "") != c.want {
			t.Errorf("%d of %d in colour is %q, want %q with escapes", c.used, c.total, colored, c.want)
		}
	}
}
