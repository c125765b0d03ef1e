package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/test/dnstest"
	"github.com/kubepve/kubepve/test/tools"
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

// plantSecrets has the cluster file use a secret of each kind that it can name.
func (j *journey) plantSecrets(t *testing.T) {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	check(t, err)
	j.identity, j.secrets = identity, map[string]string{"AGE_KEY": identity.String()}
	for _, variable := range []string{"TS_AUTHKEY", "TS_STATE", "DNS_KEY", "CHARTS_PASSWORD", "PASSPHRASE", "KUBEPVE_REPOSITORY_PASSWORD"} {
		j.secrets[variable] = rand.Text()[:24] // which is base64 too, as a TSIG key must be
	}
	for variable, secret := range j.secrets {
		j.user = j.with(variable + "=" + secret)
	}
	j.secrets["the operator's token"] = find(t, j.read(t, "env"), `API_TOKEN='.*=(.*)'`, 1)[0]

	j.write(t, "cluster.yaml", strings.NewReplacer(
		"  talos:\n", `  secrets: {age: {identity: {env: AGE_KEY}}}
  talos:
    extensions: [siderolabs/tailscale]
    extensionServices:
      - {name: tailscale, secretEnvironment: {TS_AUTHKEY: {env: TS_AUTHKEY}}, files: {/etc/state: {env: TS_STATE}}}
`,
		"endpoint: {", "endpoint: {host: k8s.example.com, dns: {zone: example.com, "+j.serveZone(t)+"}, ",
		"chartRepository: http://", "chartRepository: http://me:"+j.secrets["CHARTS_PASSWORD"]+"@",
		"  storageClasses:\n", "  encryption: {secret: {name: passphrase}}\n  storageClasses:\n    - {name: locked, storage: data, encrypted: true}\n",
	).Replace(j.read(t, "cluster.yaml")))
	contains(t, j.read(t, "cluster.yaml"), "AGE_KEY", "DNS_KEY", j.secrets["CHARTS_PASSWORD"], "encrypted")
}

// serveZone returns the settings of a DNS provider: another one for each journey.
func (j *journey) serveZone(t *testing.T) string {
	t.Helper()
	zone := dnstest.NewZone("example.com")
	if j.storage == "dir" {
		server := httptest.NewServer(zone.DigitalOcean(j.secrets["DNS_KEY"]))
		t.Cleanup(server.Close)
		return fmt.Sprintf("digitalOcean: {url: %q, token: {env: DNS_KEY}}", server.URL)
	}
	address, stop, err := zone.ServeUpdates("kubepve", j.secrets["DNS_KEY"])
	check(t, err)
	t.Cleanup(stop)
	return fmt.Sprintf("rfc2136: {server: %q, keyName: kubepve, key: {env: DNS_KEY}}", address)
}

// secretsOfCluster returns what the secrets file and the add-ons' Secrets hold.
func (u user) secretsOfCluster(t *testing.T, identities ...age.Identity) map[string]string {
	t.Helper()
	secrets := map[string]string{}
	files, _ := filepath.Glob(filepath.Join(u.dir, "*secrets*"))
	if len(files) != 1 {
		t.Fatalf("the secrets are in %q", files)
	}
	if info, err := os.Stat(files[0]); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the secrets file: %v, %v", info, err)
	}
	bundle, err := talos.LoadSecrets(files[0], identities...)
	check(t, err)
	plain, err := bundle.Marshal()
	check(t, err)
	for i, secret := range find(t, string(plain), `(?m)(?:key|secret|token): (\S+)$`, 8) {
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
