package fielddiff

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// Hidden stands for a value that may be a secret.
const Hidden = "(hidden)"

// Secret stands in a document for a value that is known to be one. It is compared whole, and hidden.
type Secret struct{ Value any }

// MarshalJSON gives a text that differs as the value does, and that [secretValue] matches.
func (s Secret) MarshalJSON() ([]byte, error) {
	value, err := json.Marshal(s.Value)
	if err != nil {
		return nil, err
	}
	return json.Marshal("secret=" + string(value))
}

// No schema says what users put in files, variables and flags. So a secret is
// told by the look of its name or its value, and what is in doubt is hidden.
var (
	// freeForm names hide all that is below them.
	freeForm = regexp.MustCompile(`(?i)(env|envs|envvars|environment|headers)$|^(variables|contents?|auth|authorization|webhook|pods|credentialProviderConfig)$`)
	// secretNames hide what is below them, but for references and switches.
	secretName = regexp.MustCompile(`(?i)secret|passw|passphrase|token|credential|private|psk|(keys?|auth|authorization)$`)
	// A reference names a secret, or selects by the key of a label or taint.
	reference = regexp.MustCompile(`(?i)(name|namespace|\.existing\w*|(tolerations|expressions|items|taints)\[[^\]]+\]\.key)$`)
	// A flag's value may follow it as an item of its own.
	commandLine = regexp.MustCompile(`(?i)(args|command)$`)
	secretValue = regexp.MustCompile(`(?i)(key|token|secret|password|passwd|passphrase|signature|sig|talos\.config\.inline)=|://[^/\s]*@|://\S*\?\S*=|PRIVATE KEY`)
)

const longestShown = 200

// position is where a field is, and what the names on the way to it say of it.
type position struct {
	path, name       string
	freeForm, secret bool
}

func (p position) below(f *field) position {
	return position{
		path: strings.TrimPrefix(p.path+f.step, "."), name: f.name,
		freeForm: p.freeForm || freeForm.MatchString(f.name), secret: p.secret || secretName.MatchString(f.name),
	}
}

func (p position) show(text string) string {
	isSwitch, isList := text == "true" || text == "false", strings.HasPrefix(text, "[")
	switch {
	case text == "":
		return ""
	case p.freeForm, secretValue.MatchString(text),
		p.secret && !isSwitch && !reference.MatchString("."+p.path),
		commandLine.MatchString(p.name) && p.name != "extraKernelArgs":
		return Hidden
	case p.name == "crt":
		return "(a certificate)"
	case strings.Contains(text, "\n") || len(text) > longestShown && !isList:
		return fmt.Sprintf("(%d bytes)", len(text))
	}
	return text
}

// Hide returns the change without its values.
func (c Change) Hide() Change {
	hide := position{freeForm: true}.show
	return Change{c.Path, hide(c.From), hide(c.To)}
}
