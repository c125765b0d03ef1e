package model

import (
	"context"
	"math"
)

// contextInterval is the work between two looks at the context.
const contextInterval = 1 << 16

// A Budget counts work. One unit is about one test of whether a VM fits a host.
type Budget struct {
	meter *meter
	until int64
}

type meter struct {
	ctx       context.Context
	spent     int64
	nextLook  int64
	cancelled bool
}

// NewBudget returns a budget that also ends when ctx does.
func NewBudget(ctx context.Context, work int64) Budget {
	return Budget{meter: &meter{ctx: ctx}, until: work}
}

// Part returns a budget of at most work, whose spending also counts against b.
func (b Budget) Part(work int64) Budget {
	return Budget{meter: b.meter, until: b.meter.spent + min(work, b.Left())}
}

// Extra returns a budget of work, however little is left of b.
func (b Budget) Extra(work int64) Budget {
	return Budget{meter: b.meter, until: b.meter.spent + min(work, math.MaxInt64-b.meter.spent)}
}

// Spend records work, and says whether more may be done.
func (b Budget) Spend(work int) bool {
	m := b.meter
	m.spent += int64(work)
	if m.spent >= m.nextLook {
		m.nextLook = m.spent + contextInterval
		m.cancelled = m.ctx.Err() != nil
	}
	return !b.Exhausted()
}

// Exhausted says whether work must stop.
func (b Budget) Exhausted() bool { return b.meter.spent >= b.until || b.meter.cancelled }

// Cancelled says whether the context has ended, as last seen.
func (b Budget) Cancelled() bool { return b.meter.cancelled }

// Left returns the work that may still be done.
func (b Budget) Left() int64 { return max(b.until-b.meter.spent, 0) }

// Spent returns the work done under b and all budgets related to it.
func (b Budget) Spent() int64 { return b.meter.spent }
