package duration

import (
	"testing"
	"time"
)

const refused = -1

var readings = map[string]struct{ duration, age time.Duration }{
	"90s": {90 * time.Second, 90 * time.Second}, "1h30m": {90 * time.Minute, 90 * time.Minute}, "0h6m": {6 * time.Minute, 6 * time.Minute},
	"14d": {14 * day, 14 * day}, "2w": {14 * day, 14 * day}, "1d12h": {36 * time.Hour, 36 * time.Hour}, "0": {0, 0},
	"6m": {6 * time.Minute, refused}, "+1.5m": {90 * time.Second, refused},
	"30": {refused, refused}, "-1s": {refused, refused}, "-3d": {refused, refused}, "1.5d": {refused, refused}, "": {refused, refused},
	"6M": {refused, refused}, "1y": {refused, refused}, "999999d": {refused, refused}, "99999999999999999999w": {refused, refused},
}

func TestOnlyAnAgeRefusesBareMinutes(t *testing.T) {
	read := func(d time.Duration, err error) time.Duration {
		if err != nil {
			return refused
		}
		return d
	}
	for text, want := range readings {
		if duration, age := read(Parse(text)), read(ParseAge(text)); duration != want.duration || age != want.age {
			t.Errorf("%q is the duration %v and the age %v, want %v", text, duration, age, want)
		}
	}
}

func FuzzWhatIsWrittenReadsBack(f *testing.F) {
	for text := range readings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text)
		if err != nil {
			return
		}
		if second, err := ParseAge(Format(first)); first < 0 || first != second || err != nil {
			t.Errorf("%q is %v, which reads back as %v, %v", text, first, second, err)
		}
	})
}
