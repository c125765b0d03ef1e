package spec

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/duration"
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

// Duration is a length of time. A file gives it with units: 90s, 5m, 1h30m, 14d or 8w.
type Duration time.Duration

// Std returns the duration as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// String returns the duration without its zero parts, such as 1h.
func (d Duration) String() string {
	if text := duration.Format(d.Std()); !strings.HasSuffix(text, "m0s") {
		return text
	}
	return strings.TrimSuffix(d.Std().String(), "0s")
}

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	value, err := duration.Parse(string(text))
	*d = Duration(value)
	return err
}

// MaxAge is how long data is kept, such as 36h, 14d or 8w. A bare 6m is refused,
// since it could mean minutes or months.
type MaxAge time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (a MaxAge) MarshalText() ([]byte, error) { return []byte(duration.Format(time.Duration(a))), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *MaxAge) UnmarshalText(text []byte) error {
	value, err := duration.ParseAge(string(text))
	*a = MaxAge(value)
	return err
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
