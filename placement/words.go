package placement

import (
	"fmt"
	"strings"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

// byteSize prefers a unit in which the size is exact, so that figures that
// differ do not look alike.
func byteSize(n int64) string {
	units := []string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for i := len(units) - 1; i >= 0; i-- {
		unit := int64(1) << (10 * (i + 1))
		switch {
		case n < unit:
		case n%(unit/4) == 0:
			return fmt.Sprintf("%g %s", float64(n)/float64(unit), units[i])
		case i == 0 || n%(unit>>10) != 0 && n>>6 >= unit:
			return fmt.Sprintf("%.2f %s", float64(n)/float64(unit), units[i])
		}
	}
	return plural(n, "byte")
}

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// agree picks the form of a verb for a subject of n things.
func agree[N int | int64](n N, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// list joins words as a sentence does, and cuts a long list short.
func list(words []string) string {
	const most = 6
	switch n := len(words); {
	case n == 0:
		return "none"
	case n == 1:
		return words[0]
	case n > most:
		return fmt.Sprintf("%s and %d more", strings.Join(words[:most-1], ", "), n-most+1)
	default:
		return strings.Join(words[:n-1], ", ") + " and " + words[n-1]
	}
}

// domainWord names a kind of failure domain.
func domainWord(label string) string {
	if label == "" {
		return "host"
	}
	return label
}

// domainPlace names one failure domain: "on pve1", "in rack a".
func domainPlace(label, domain string) string {
	if label == "" {
		return "on " + domain
	}
	return "in " + label + " " + domain
}
