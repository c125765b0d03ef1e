package review

import (
	"cmp"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/rights"
)

// Rights lists each grant once, by path, with what a token lacks of it.
func Rights(grants []rights.Grant, held rights.Permissions) (all []change.Right) {
	for _, g := range grants {
		all = append(all, change.Right{Path: g.Path, Privileges: g.Privileges, Why: g.Why, Missing: held.Missing(g.Path, g.Privileges...)})
	}
	compare := func(a, b change.Right) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), slices.Compare(a.Privileges, b.Privileges))
	}
	slices.SortStableFunc(all, compare)
	return slices.CompactFunc(all, func(a, b change.Right) bool { return compare(a, b) == 0 })
}
