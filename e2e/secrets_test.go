package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kubepve/kubepve/internal/tools"
)

// transcript is all that a user's commands printed.
type transcript struct {
	mu      sync.Mutex
	entries []entry
}

type entry struct{ command, output string }

func (s *transcript) add(command, output string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = append(s.entries, entry{command, output})
}

// lacks fails if any secret, by name, was printed: as it is, or in base64.
func (s *transcript) lacks(t *testing.T, secrets map[string]string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, secret := range secrets {
		if len(secret) < 16 {
			t.Fatalf("%s is too short to search for: %q", name, secret)
		}
		for _, e := range s.entries {
			for _, form := range forms(secret) {
				if strings.Contains(e.output, form) {
					t.Errorf("%q printed %s", e.command, name)
				}
			}
		}
	}
}

// hasEveryCommand fails unless each command in the reference has been run.
func (s *transcript) hasEveryCommand(t *testing.T) {
	t.Helper()
	reference, err := os.ReadFile(filepath.Join(tools.Checkout(), "docs", "commands.md"))
	check(t, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, command := range find(t, string(reference), `(?m)^## ([a-z ]+)$`, 20) {
		if !slices.ContainsFunc(s.entries, func(e entry) bool { return strings.Contains(e.command, "kubectl pve "+command+" ") }) {
			t.Errorf("the output of %q was not searched", command)
		}
	}
}

// secretsOfCluster returns what the secrets file and the add-ons' Secrets hold.
func (u user) secretsOfCluster(t *testing.T) map[string]string {
	t.Helper()
	secrets := map[string]string{}
	files, _ := filepath.Glob(filepath.Join(u.dir, "*secrets*"))
	if len(files) != 1 {
		t.Fatalf("the secrets are in %q", files)
	}
	if info, err := os.Stat(files[0]); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the secrets file: %v, %v", info, err)
	}
	for i, secret := range find(t, u.read(t, filepath.Base(files[0])), `(?m)(?:key|secret|token): (\S+)$`, 8) {
		secrets[fmt.Sprint("secret ", i, " of the secrets file")] = secret
	}
	u.run(t, `kubectl get secrets -A -o go-template='{{range .items}}{{range $key, $value := .data}}{{if eq $key "config.yaml"}}{{base64decode $value}}{{end}}{{end}}{{end}}' >configs`)
	for i, secret := range find(t, u.read(t, "configs"), `token_secret: "?([\w-]+)`, 2) {
		secrets[fmt.Sprint("add-on token ", i)] = secret
	}
	return secrets
}

// forms includes base64 at each of the three offsets at which the secret can
// stand in a longer text, without the ends that depend on its neighbours.
func forms(secret string) []string {
	all := []string{secret}
	for offset := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString([]byte(strings.Repeat(" ", offset) + secret))
		all = append(all, encoded[4:len(encoded)-2])
	}
	return all
}

// find returns the first group of each match, and fails without at least so many.
func find(t *testing.T, text, pattern string, least int) []string {
	t.Helper()
	var values []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		values = append(values, match[1])
	}
	if len(values) < least {
		t.Fatalf("%s matches %d times, want %d or more", pattern, len(values), least)
	}
	return values
}

func TestTheSearchFindsASecretInsideBase64(t *testing.T) {
	const secret = "planted-secret-0123456789"
	for _, prefix := range []string{"", "a", "ab", "abc"} {
		text := base64.StdEncoding.EncodeToString([]byte(prefix + secret + "tail"))
		if !slices.ContainsFunc(forms(secret), func(form string) bool { return strings.Contains(text, form) }) {
			t.Errorf("missed it after %q", prefix)
		}
	}
}
