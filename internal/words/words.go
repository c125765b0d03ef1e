// Package words puts numbers and lists into English for messages.
package words

import (
	"math"
	"strconv"
	"strings"
)

// Count returns a number and its regular noun, as in "1 host" or "2 classes".
func Count(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// List joins items as in "a, b or c".
func List(items []string, conjunction string) string {
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " " + conjunction + " " + items[len(items)-1]
}

// Size writes a number of bytes for reading: "1.5 GiB". An amount that someone
// chose, such as 8191 MiB, is not rounded, so that it does not look like 8 GiB.
func Size(bytes int64) string {
	n, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	isWhole := func(n float64) bool { return n == math.Trunc(n) }
	for math.Abs(n) >= 1023.95 {
		if bytes >= 1<<30 && isWhole(n) && !isWhole(n/256) && math.Abs(n) < 64*1024 {
			break
		}
		n, units = n/1024, units[1:]
	}
	if !isWhole(n * 4) {
		n = math.Round(n*10) / 10
	}
	return strconv.FormatFloat(n, 'f', -1, 64) + " " + units[0]
}
