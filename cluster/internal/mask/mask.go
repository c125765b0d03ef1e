// Package mask keeps texts that are known to be secret out of plans and errors:
// the values of variables, and what SOPS had encrypted.
package mask

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
)

const (
	// A secret that is shorter than distinct is looked for only as a whole word.
	distinct = 6
	// One that is longer than start is known by that much too, since a diff or an error may cut it short.
	start = 32
)

// Mask hides a set of texts. Its zero value hides nothing.
type Mask struct {
	// A function, because fmt cannot see into one.
	pattern func() *regexp.Regexp
}

// New returns a Mask for the secrets, in each spelling that a message may give them.
func New(secrets []string) Mask {
	var texts []string
	for _, secret := range secrets {
		asJSON, _ := json.Marshal(secret) // text always marshals
		for _, quoted := range []string{`"` + secret + `"`, strconv.Quote(secret), string(asJSON)} {
			text := strings.TrimSpace(quoted[1 : len(quoted)-1])
			texts = append(texts, prefix(text, 1000), prefix(text, start))
		}
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); len(line) >= distinct {
				texts = append(texts, prefix(line, 1000))
			}
		}
	}
	// The longest first, so that no part of one is left beside another that it begins with.
	slices.SortFunc(texts, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	texts = slices.DeleteFunc(slices.Compact(texts), func(text string) bool { return text == "" })
	if len(texts) == 0 {
		return Mask{}
	}
	for i, text := range texts {
		if texts[i] = regexp.QuoteMeta(text); len(text) < distinct && word.MatchString(text) {
			texts[i] = `\b` + texts[i] + `\b`
		}
	}
	pattern := regexp.MustCompile(strings.Join(texts, "|"))
	return Mask{func() *regexp.Regexp { return pattern }}
}

var word = regexp.MustCompile(`^\w(.*\w)?$`)

func prefix(text string, most int) string {
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}

// Text returns text with each secret replaced.
func (m Mask) Text(text string) string {
	if m.pattern == nil {
		return text
	}
	return m.pattern().ReplaceAllLiteralString(text, change.Hidden)
}

// Texts replaces the secrets in a list, in place.
func (m Mask) Texts(texts []string) {
	for i, text := range texts {
		texts[i] = m.Text(text)
	}
}

// Error returns err, or an error that wraps it and whose message has no secret.
func (m Mask) Error(err error) error {
	if err == nil || m.Text(err.Error()) == err.Error() {
		return err
	}
	return &maskedError{m.Text(err.Error()), err}
}

type maskedError struct {
	message string
	err     error
}

func (e *maskedError) Error() string { return e.message }
func (e *maskedError) Unwrap() error { return e.err }

// Steps hides the secrets in the steps' fields, in place. It also hides what
// each secret replaces, which is most likely the one before it.
func (m Mask) Steps(steps []change.Step) {
	if m.pattern == nil {
		return
	}
	for _, step := range steps {
		// parents lead to a key or a name that is secret.
		var parents []string
		for _, f := range step.Fields {
			if at := m.pattern().FindStringIndex(f.Path); at != nil {
				parents = append(parents, parentOf(f.Path[:at[0]]))
			}
		}
		for i := range step.Fields {
			m.field(&step.Fields[i], parents)
		}
	}
}

// parentOf cuts the start of a path back to its last whole step.
func parentOf(path string) string {
	if open := strings.LastIndex(path, "["); open > strings.LastIndex(path, "]") {
		return path[:open]
	}
	return path[:max(strings.LastIndexAny(path, ". "), 0)]
}

func (m Mask) field(f *change.Field, parents []string) {
	secret := m.pattern().MatchString(f.From) || m.pattern().MatchString(f.To)
	f.Path = m.Text(f.Path)
	for _, parent := range parents {
		if f.To == "" && parent != "" && strings.HasPrefix(f.Path, parent) && !strings.Contains(f.Path, change.Hidden) {
			f.Path, secret = parent+"["+change.Hidden+"]", true
		}
	}
	for _, value := range []*string{&f.From, &f.To} {
		if secret && *value != "" {
			*value = change.Hidden
		}
	}
}
