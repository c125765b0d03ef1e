package yamlfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Size is a number of bytes that a file gives with a binary unit.
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler with ParseSize.
func (s *Size) UnmarshalText(text []byte) error {
	bytes, err := ParseSize(string(text))
	*s = Size(bytes)
	return err
}

// MarshalText implements encoding.TextMarshaler with FormatSize.
func (s Size) MarshalText() ([]byte, error) { return []byte(FormatSize(int64(s))), nil }

// SizePattern is a JSON Schema pattern for the usual spellings of a size.
const SizePattern = `^(0|[0-9]+(\.[0-9]+)? ?([KMGTP]iB?|B))$`

// unitLetters are the units in ascending order, each 1024 times the last.
const unitLetters = "KMGTP"

var sizeSyntax = regexp.MustCompile(`^(-?)(\d{1,30}(?:\.\d{1,30})?)[ \x{A0}]*(?:([KMGTPkmgtp])([iI]?))?([Bb]?)$`)

// ParseSize reads a size such as 8Gi, 8GiB, 8 GiB or 1.5Ti. It refuses a bare
// number other than 0, and units such as G and GB, which Proxmox reads as
// powers of 1024 and Kubernetes as powers of 1000.
func ParseSize(s string) (int64, error) {
	parts := sizeSyntax.FindStringSubmatch(strings.TrimSpace(s))
	if parts == nil {
		if mayBeSecret(s) {
			return 0, errors.New("want a size such as 512Mi or 8Gi")
		}
		return 0, fmt.Errorf("want a size such as 512Mi or 8Gi, got %q", s)
	}
	negative, digits, letter, binary, byteMark := parts[1] != "", parts[2], strings.ToUpper(parts[3]), parts[4] != "", parts[5]
	switch {
	case strings.Trim(digits, "0.") == "":
		return 0, nil
	case negative:
		return 0, fmt.Errorf("the size %s is negative", s)
	case letter == "" && byteMark != "B":
		return 0, fmt.Errorf("%s has no unit; write %[2]sGi or %[2]sMi", s, digits)
	case letter != "" && !binary:
		return 0, fmt.Errorf("%s is ambiguous: Proxmox means powers of 1024 by %s, and Kubernetes powers of 1000; write %s%[2]si", s, letter, digits)
	}
	if binary {
		digits += letter + "i"
	}
	// Kubernetes rounds a fraction of a byte up, and caps what is too large.
	amount, err := resource.ParseQuantity(digits)
	if err != nil || amount.CmpInt64(math.MaxInt64) >= 0 {
		return 0, fmt.Errorf("the size %s is too large", s)
	}
	return amount.Value(), nil
}

// FormatSize writes a size exactly, in the largest unit that divides it, as ParseSize reads it.
func FormatSize(bytes int64) string {
	if bytes == 0 {
		return "0"
	}
	unit := "B"
	for _, letter := range unitLetters {
		if bytes%1024 != 0 {
			break
		}
		bytes, unit = bytes/1024, string(letter)+"i"
	}
	return strconv.FormatInt(bytes, 10) + unit
}
