// Package duration reads and writes lengths of time, the same in flags and files.
package duration

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	bareNumber  = regexp.MustCompile(`^\d{1,10}$`)
	bareMinutes = regexp.MustCompile(`^\+?[\d.]+m$`)
	daysOrWeeks = regexp.MustCompile(`^(\d+)([dw])(\d.*)?$`)
)

// Parse reads a duration such as 90s, 5m, 1h30m, 14d or 8w.
func Parse(text string) (time.Duration, error) {
	if bareNumber.MatchString(text) && text != "0" {
		return 0, fmt.Errorf("%s has no unit; write %[1]ss, %[1]sh or %[1]sd", text)
	}
	count, unit := int64(0), day
	if parts := daysOrWeeks.FindStringSubmatch(text); parts != nil {
		count, _ = strconv.ParseInt(parts[1], 10, 64) // The largest on overflow, which is refused below.
		if text = "0s" + parts[3]; parts[2] == "w" {
			unit = 7 * day
		}
	}
	rest, err := time.ParseDuration(text)
	if err != nil || rest < 0 || count > int64((math.MaxInt64-rest)/unit) {
		return 0, errors.New("want a duration such as 90s, 36h, 14d or 8w")
	}
	return rest + time.Duration(count)*unit, nil
}

// ParseAge is Parse for how long data is kept. Whoever writes 6m there may mean
// months, and six minutes would prune nearly everything.
func ParseAge(text string) (time.Duration, error) {
	if bareMinutes.MatchString(text) {
		return 0, errors.New("m could mean minutes or months; write 0h30m, or 180d")
	}
	return Parse(text)
}

// Format writes a duration so that both Parse and ParseAge read it back.
func Format(d time.Duration) string {
	if d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	if hours, whole := strings.CutSuffix(d.String(), "h0m0s"); whole {
		return hours + "h"
	}
	return d.String()
}

// Value is a flag that Parse reads.
type Value time.Duration

// Flag sets a duration to its default, and returns it as a flag.
func Flag(d *time.Duration, fallback time.Duration) *Value {
	*d = fallback
	return (*Value)(d)
}

// Set implements pflag.Value.
func (v *Value) Set(text string) error {
	d, err := Parse(text)
	*v = Value(d)
	return err
}

func (v *Value) String() string { return Format(time.Duration(*v)) }

// Type implements pflag.Value.
func (*Value) Type() string { return "DURATION" }
