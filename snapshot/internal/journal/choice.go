package journal

import (
	"encoding/json"
	"strings"
)

// Choice is how a restore chooses its snapshot. At most one field is set.
type Choice struct {
	Snapshot string `json:"snapshot,omitempty"`
	Latest   bool   `json:"latest,omitempty"`
	// Before is in RFC 3339 and UTC, so that equal choices compare equal.
	Before string `json:"before,omitempty"`
	Undo   bool   `json:"undo,omitempty"`
}

// String returns the choice as JSON.
func (c Choice) String() string {
	text, _ := json.Marshal(c) // it has only plain values
	return string(text)
}

// ParseChoice reads what String returns, and the command-line text that the
// first release stored in its place. Anything else is the zero Choice.
func ParseChoice(text string) (c Choice) {
	switch flag, value, _ := strings.Cut(text, " "); flag {
	case "--snapshot":
		c.Snapshot = value
	case "--latest":
		c.Latest = true
	case "--before":
		c.Before = value
	case "--undo":
		c.Undo = true
	default:
		_ = json.Unmarshal([]byte(text), &c)
	}
	return c
}
