package calendar_test

import (
	"testing"

	"github.com/kubepve/kubepve/internal/calendar"
)

// The verdicts are those of "systemd-analyze calendar".
func TestCalendarEvents(t *testing.T) {
	for text, good := range map[string]bool{
		"daily": true, "weekly UTC": true, "*-*-* 03:00:00": true, "Mon..Fri 3:30": true, "*:0/15": true, "Sun": true,
		"Sat,Sunday *-*-1..7 4,16:00 Europe/Berlin": true, "*-02~03": true, "01-01": true,
		"": false, "every day": false, "UTC": false, "0 3 * * *": false, "25:00": false, "*-13-01": false, "3:61": false,
		"daily\nUnit=x": false, "%H": false, "03:00 Europe/Berln": false, "Mon..Fri 1..24:00": false,
	} {
		if err := calendar.CheckOnCalendar(text); (err == nil) != good {
			t.Errorf("%q: %v", text, err)
		}
	}
}
