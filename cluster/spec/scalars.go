package spec

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

// Size is a number of bytes. A file gives it with a binary unit: 8Gi, 8GiB or 8 GiB.
type Size int64

// Units of Size.
const (
	MiB Size = 1 << 20
	GiB Size = 1 << 30
	TiB Size = 1 << 40
)

// String returns the size as a file gives it, such as 8Gi or 1000B.
func (s Size) String() string { return yamlfile.FormatSize(int64(s)) }

// Quantity returns the size as Kubernetes reads it, such as 8Gi or 1000.
func (s Size) Quantity() string { return strings.TrimSuffix(s.String(), "B") }

// MarshalText implements [encoding.TextMarshaler].
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error { return (*yamlfile.Size)(s).UnmarshalText(text) }

// Duration is a length of time. A file gives it with units: 90s, 5m, 1h30m or 14d.
type Duration time.Duration

const day = 24 * time.Hour

// Std returns the duration as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// String returns the duration without its zero parts, such as 1h.
func (d Duration) String() string {
	s := d.Std().String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

var wholeDays = regexp.MustCompile(`^(\d+)d(\d.*)?$`)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	rest, days := string(text), 0
	if _, err := strconv.ParseUint(rest, 10, 32); err == nil && rest != "0" {
		return fmt.Errorf("%s has no unit; write %[1]ss, %[1]sm, %[1]sh or %[1]sd", rest)
	}
	if parts := wholeDays.FindStringSubmatch(rest); parts != nil {
		days, _ = strconv.Atoi(parts[1]) // the largest int on overflow, which is refused below
		rest = "0s" + parts[2]
	}
	value, err := time.ParseDuration(rest)
	if err != nil || value < 0 || int64(days) > int64((math.MaxInt64-value)/day) {
		return errors.New("want a duration such as 90s, 5m or 14d")
	}
	*d = Duration(value + time.Duration(days)*day)
	return nil
}

// Version is a full version number, such as v1.13.9, with or without its v.
type Version string

var versionSyntax = regexp.MustCompile(`^[vV]?((0|[1-9]\d{0,5})\.(0|[1-9]\d{0,5})\.(0|[1-9]\d{0,5})(-[0-9A-Za-z.-]+)?)$`)

// Bare returns the version without its v.
func (v Version) Bare() string { return strings.TrimPrefix(string(v), "v") }

func (v Version) String() string { return string(v) }

// UnmarshalText implements [encoding.TextUnmarshaler]. The result has its v.
func (v *Version) UnmarshalText(text []byte) error {
	parts := versionSyntax.FindSubmatch(text)
	if parts != nil {
		*v = Version("v" + string(parts[1]))
		return nil
	}
	if versionSyntax.MatchString(string(text) + ".0") {
		return fmt.Errorf("a version needs all three numbers, as in %s.0", text)
	}
	return errors.New("want a version of three numbers, such as 1.2.3")
}

// minor returns the first two numbers of a valid version, such as "1.13".
func (v Version) minor() string {
	parts := versionSyntax.FindStringSubmatch(string(v))
	return parts[2] + "." + parts[3]
}
