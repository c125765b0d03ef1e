package retention

import (
	"errors"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/internal/duration"
)

// AddFlags adds a flag for each rule. They read numbers and ages as files do.
func (p *Policy) AddFlags(flags *pflag.FlagSet) {
	flags.Var((*count)(&p.Last), "keep-last", "keep the newest N snapshots of each volume")
	flags.Var((*age)(&p.Within), "keep-within", "keep the snapshots younger than this, as in 14d")
	flags.Var((*count)(&p.Hourly), "keep-hourly", "keep the newest of each of the last N hours that have one")
	flags.Var((*count)(&p.Daily), "keep-daily", "keep the newest of each of the last N days that have one")
	flags.Var((*count)(&p.Weekly), "keep-weekly", "keep the newest of each of the last N weeks that have one")
	flags.Var((*count)(&p.Monthly), "keep-monthly", "keep the newest of each of the last N months that have one")
	flags.Var((*count)(&p.UndoLast), "keep-undo-last", "prune undo copies too, but for the newest N")
	flags.Var((*age)(&p.UndoWithin), "keep-undo-within", "prune undo copies too, but for those younger than this")
}

// count is a flag for a whole number. The usual one reads 010 as 8.
type count int

func (c *count) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || text != strconv.Itoa(n) {
		return errors.New("want a whole number that is not negative, with no leading zero")
	}
	*c = count(n)
	return nil
}

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (*count) Type() string     { return "N" }

type age time.Duration

func (a *age) Set(text string) error {
	d, err := duration.ParseAge(text)
	*a = age(d)
	return err
}

func (a *age) String() string {
	if *a == 0 {
		return "0"
	}
	return duration.Format(time.Duration(*a))
}

func (*age) Type() string { return "AGE" }
