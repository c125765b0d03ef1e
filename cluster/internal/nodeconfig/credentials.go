package nodeconfig

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// place is where a value is in a patch or a manifest.
type place struct {
	keys []string
	// secret is set within a Kubernetes Secret.
	secret bool
}

// below returns the place of a mapping's value. That of a JSON Patch operation is where
// its path leads, and that of a container's variable is the variable's name.
func (p place) below(mapping *yaml.Node, key string) place {
	keys := []string{key}
	if path := valueOf(mapping, "path"); key == "value" && valueOf(mapping, "op") != "" {
		keys = slices.DeleteFunc(strings.Split(path, "/"), func(step string) bool { return strings.Trim(step, "-0123456789") == "" })
	} else if name := valueOf(mapping, "name"); key == "value" && name != "" {
		keys = []string{name}
	}
	return place{slices.Concat(p.keys, keys), p.secret}
}

func (p place) key() string {
	if len(p.keys) == 0 {
		return ""
	}
	return p.keys[len(p.keys)-1]
}

// isManifest reports whether the value is itself YAML, as an inline manifest in a patch is.
func (p place) isManifest() bool {
	return p.key() == "contents" && slices.Contains(p.keys, "inlineManifests")
}

const credentialName = `(?i:passw(or)?d|passphrase|secret|token|credentials?|psk|key|auth|authorization|username)`

var (
	credentialKey = regexp.MustCompile(credentialName + `$`)
	// credentialSections hold nothing else.
	credentialSections = []string{"auth", "clientIdentity", "extraManifestHeaders"}
	// assignment ends within the value of a variable, a flag or a URL's parameter.
	assignment = regexp.MustCompile(credentialName + `=[^\s&,;]*$`)
	// These two are what comes before and after a part of a URL's login.
	inLogin, endsLogin = regexp.MustCompile(`://[^/\s@]*$`), regexp.MustCompile(`^[^/\s@]*@`)
	// setting ends at a value in TOML, YAML or JSON. No shell assigns like that.
	setting = regexp.MustCompile(`(^|\n)[ \t]*"?[\w.-]*` + credentialName + `"?( = |: )["']?$`)
)

// isCredential reports whether text[from:to] would reach a program as a credential, with no shell to expand it.
func (p place) isCredential(text string, from, to int) bool {
	key, before := p.key(), text[:from]
	switch {
	case key == "", key == "command", key == "args", strings.HasPrefix(text, "#!"), strings.HasSuffix(key, ".sh"):
		return false
	case key == "content":
		return setting.MatchString(before)
	case strings.Contains(strings.TrimSpace(text), "\n"):
		return false // a script, or the config of a program that has variables of its own
	}
	return p.secret && p.keys[0] != "metadata" || credentialKey.MatchString(key) || assignment.MatchString(before) ||
		inLogin.MatchString(before) && endsLogin.MatchString(text[to:]) ||
		slices.ContainsFunc(p.keys, func(key string) bool { return slices.Contains(credentialSections, key) })
}
