package placement

import (
	"fmt"
	"strings"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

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

// list joins items as a sentence does, and cuts a long list short.
func list(items []string) string {
	const most = 6
	switch n := len(items); {
	case n == 0:
		return "none"
	case n == 1:
		return items[0]
	case n > most:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most-1], ", "), n-most+1)
	default:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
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
