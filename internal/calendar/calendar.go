// Package calendar checks when a job is to run, before Kubernetes or systemd
// has to refuse it.
package calendar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

var cronShape = regexp.MustCompile(`^(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|[\w*?,/-]+( +[\w*?,/-]+){4})$`)

// CheckCron checks a CronJob's schedule, with the parser that Kubernetes uses.
func CheckCron(text string) error {
	if len(text) > 128 || !cronShape.MatchString(text) {
		return fmt.Errorf(`want a cron schedule of five fields, such as "0 3 * * *"; got %.80q`, text)
	}
	if _, err := cron.ParseStandard(text); err != nil {
		return fmt.Errorf("%w; the fields are minute, hour, day, month and weekday", err)
	}
	return nil
}

// CheckZone checks the name of a time zone, unless it is empty.
func CheckZone(name string) error {
	if _, err := time.LoadLocation(name); err != nil || strings.EqualFold(name, "Local") {
		return fmt.Errorf("want a time zone such as Europe/Berlin; got %.80q", name)
	}
	return nil
}

const (
	weekday = `(?i:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun)`
	numbers = `\d+(?:\.\.\d+)?(?:/\d+)?`
	field   = `(\*|` + numbers + `(?:,` + numbers + `)*)`
)

var (
	// The groups are year, month, day, hour, minute, second and zone.
	onCalendar = regexp.MustCompile(`^(?:(?i:minutely|hourly|daily|weekly|monthly|quarterly|semiannually|yearly|annually) |` +
		`(?:` + weekday + `(?:(?:,|\.\.|-)` + weekday + `)*,? )?` +
		`(?:(?:` + field + `-)?` + field + `[-~]` + field + ` )?(?:` + field + `:` + field + `(?::` + field + `)? )?)(?:(\S+) )?$`)
	limits = [][2]int{{0, 2199}, {1, 12}, {1, 31}, {0, 23}, {0, 59}, {0, 59}}
	number = regexp.MustCompile(`(?:^|[,.])(\d+)`)
)

// CheckOnCalendar checks a timer's calendar event, as in systemd.time(7). It
// takes no fractions of a second.
func CheckOnCalendar(text string) error {
	parts := onCalendar.FindStringSubmatch(text + " ")
	if parts == nil || parts[7] == text || CheckZone(parts[7]) != nil {
		return fmt.Errorf(`want a systemd calendar event, such as daily or "Mon..Fri *-*-* 03:00:00"; got %.80q`, text)
	}
	for i, limit := range limits {
		for _, match := range number.FindAllStringSubmatch(parts[i+1], -1) {
			if n, _ := strconv.Atoi(match[1]); n < limit[0] || n > limit[1] {
				return fmt.Errorf("in %q, %s is not from %d to %d", text, match[1], limit[0], limit[1])
			}
		}
	}
	return nil
}
