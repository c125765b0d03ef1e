package snapshotcmd

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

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
