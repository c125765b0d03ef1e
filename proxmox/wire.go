package proxmox

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Perl does not tell numbers from strings, so any scalar may arrive as either.

// text is a JSON string, number or boolean, read as a string.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	switch s := string(data); {
	case strings.HasPrefix(s, `"`):
		return json.Unmarshal(data, (*string)(t))
	case s == "null":
		*t = ""
	case s == "true" || s == "false":
		*t = text(formatBool(s == "true"))
	default:
		*t = text(s)
	}
	return nil
}

// number is a JSON string, number or boolean, read as an integer.
type number int64

func (n *number) UnmarshalJSON(data []byte) error {
	var t text
	if err := t.UnmarshalJSON(data); err != nil || t == "" {
		return err
	}
	if whole, err := strconv.ParseInt(string(t), 10, 64); err == nil {
		*n = number(whole)
		return nil
	}
	f, err := strconv.ParseFloat(string(t), 64)
	if err != nil {
		return fmt.Errorf("%q is not a number", t)
	}
	*n = number(f)
	return nil
}

// time reads seconds since 1970, where 0 means never.
func (n number) time() time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.Unix(int64(n), 0)
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return "0"
	}
	return strconv.FormatInt(t.Unix(), 10)
}

func formatBool(b bool) string {
	if b {
		return "1"
	}
	return "0"
}

// formatCount leaves zero unset.
func formatCount(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func parseCount(s string, fallback int) int {
	if n, err := strconv.Atoi(s); err == nil {
		return n
	}
	return fallback
}

// splitList splits on any of the separators that Proxmox accepts in a list.
func splitList(s string) []string {
	if s == "" {
		return nil
	}
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

func convert[From, To any](in []From, f func(From) To) []To {
	out := make([]To, len(in))
	for i, v := range in {
		out[i] = f(v)
	}
	return out
}
