package words

import "strings"

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Suggest returns the known word that word is most likely a misspelling of, or
// "" if none is close. Case and separators are ignored, so storage_classes
// finds storageClasses.
func Suggest(word string, known []string) string {
	fold := func(s string) []rune { return []rune(separators.Replace(strings.ToLower(s))) }
	typed := fold(word)
	best, bestDistance := "", 0
	for _, candidate := range known {
		wanted := fold(candidate)
		allowed := min(max(len(typed), len(wanted))/3, 3)
		distance := allowed + 1
		if gap := len(typed) - len(wanted); -allowed <= gap && gap <= allowed {
			distance = editDistance(typed, wanted)
		}
		// A shortened word, such as mem for memory, loses to any near miss.
		shortened := len(typed) >= 3 && strings.HasPrefix(string(wanted), string(typed))
		if (distance <= allowed || shortened) && (best == "" || distance < bestDistance) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// editDistance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func editDistance(a, b []rune) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, previous, row = previous, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			substitute := previous[j-1]
			if a[i-1] != b[j-1] {
				substitute++
			}
			row[j] = min(substitute, previous[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
