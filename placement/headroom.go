package placement

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// Room says how far a group can grow.
type Room struct {
	Group string `json:"group"`
	// More is how many VMs fit beyond those that the problem asks for.
	More int `json:"more"`
	// Exact says that one more is proved not to fit.
	Exact bool `json:"exact"`
	// Reason says what stops one more.
	Reason string `json:"reason"`
}

// Headroom returns how many more VMs of a group fit, with no existing VM moved.
// If the problem has no plan as it is, the error is a [*Refusal].
func Headroom(ctx context.Context, p Problem, group string, opts Options) (Room, error) {
	c, budget, err := prepare(ctx, p, opts)
	if err != nil {
		return Room{}, err
	}
	i, ok := c.groupIndex[group]
	if !ok {
		return Room{}, fmt.Errorf("there is no group %q to grow; the groups are %s", group, list(sortedKeys(c.groupIndex)))
	}
	room, err := c.headroom(i, budget)
	return unlessCancelled(ctx, room, err)
}

func (c *compiled) headroom(group int, budget model.Budget) (Room, error) {
	given := budget.Left()
	if result := c.find(budget); result.State == nil {
		return Room{}, c.refuse(result, budget, given)
	}
	g, most := c.Groups[group], int64(MaxVMs-len(c.vms))
	for _, r := range g.Size.resources() {
		left := int64(MaxBytes)
		for _, other := range c.Groups {
			for size, vms := range other.sizes {
				left -= r.of(size) * int64(vms)
			}
		}
		most = min(most, left/max(r.of(g.Size), 1))
	}
	var refused *compiled
	var refusal search.Result
	tooMany := least(most, func(n int64) bool {
		grown := compile(c.grown(group, int(n)))
		result := grown.find(budget.Part(given / 4))
		if result.State == nil {
			refused, refusal = grown, result
		}
		return result.State == nil
	})
	if tooMany == 0 {
		return Room{Group: g.Name, More: int(most), Reason: "a larger problem cannot be handled"}, nil
	}
	return Room{Group: g.Name, More: int(tooMany) - 1, Exact: refusal.Proved, Reason: refused.diagnose(refusal, budget, given).Reason}, nil
}

// grown returns the problem with n more VMs in a group, under names that are not taken.
func (c *compiled) grown(group, n int) Problem {
	taken := make(map[string]bool, len(c.vms))
	for _, vm := range c.vms {
		taken[vm.name] = true
	}
	return c.withGroup(group, func(g *Group) {
		names := slices.Clone(g.names())
		for i := len(names) + 1; len(names) < g.count()+n; i++ {
			if name := g.Name + "-" + strconv.Itoa(i); !taken[name] && c.Current[name] == "" {
				names = append(names, name)
			}
		}
		g.Count, g.VMs = 0, names
	})
}
