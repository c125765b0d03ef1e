package snapshotcmd

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// ageValue is a flag for a duration that may be in days or weeks.
type ageValue time.Duration

func (a *ageValue) Set(text string) error {
	const day = 24 * time.Hour
	invalid := errors.New("give an age such as 36h, 14d or 8w")
	for suffix, unit := range map[string]time.Duration{"d": day, "w": 7 * day} {
		if number, ok := strings.CutSuffix(text, suffix); ok {
			count, err := strconv.ParseInt(number, 10, 64)
			if err != nil || count <= 0 || count > math.MaxInt64/int64(unit) {
				return invalid
			}
			*a = ageValue(time.Duration(count) * unit)
			return nil
		}
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		return invalid
	}
	// Read as minutes, "6m" would prune all but the last snapshot.
	if strings.HasSuffix(text, "m") && !strings.Contains(text, "h") {
		return errors.New("m could mean minutes or months; write 0h30m, or 180d")
	}
	*a = ageValue(duration)
	return nil
}

func (a *ageValue) String() string {
	if *a == 0 {
		return ""
	}
	return time.Duration(*a).String()
}

func (*ageValue) Type() string { return "AGE" }

// timeValue is a flag for a time, which is local unless it has a zone. There is
// no "2h ago": a rerun must mean the same time.
type timeValue time.Time

func (v *timeValue) Set(text string) error {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if parsed, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil && !parsed.IsZero() {
			*v = timeValue(parsed)
			return nil
		}
	}
	return errors.New(`give a time such as "2026-01-31 14:30", 2026-01-31 or 2026-01-31T14:30:00Z`)
}

func (v *timeValue) String() string {
	if time.Time(*v).IsZero() {
		return ""
	}
	return time.Time(*v).Format(time.RFC3339)
}

func (*timeValue) Type() string { return "TIME" }

// percentValue is a flag for a share, kept from 0 to 1.
type percentValue float64

func (p *percentValue) Set(text string) error {
	number, isPercent := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(number, 64)
	if inRange := percent >= 0 && percent <= 100; err != nil || !inRange || !isPercent && percent != 0 {
		return errors.New("give a share from 0% to 100%, with the % sign")
	}
	*p = percentValue(percent / 100)
	return nil
}

func (p *percentValue) String() string { return strconv.FormatFloat(float64(*p)*100, 'g', 4, 64) + "%" }

func (*percentValue) Type() string { return "PERCENT" }
