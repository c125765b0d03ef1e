package spec

import (
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/internal/calendar"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

// checker gathers the problems and warnings of one spec.
type checker struct {
	source    *yamlfile.Document
	asWritten bool // the spec is still exactly what source says

	problems, warnings []yamlfile.Problem
	failed             map[string]bool
}

// fail records a problem, unless the field already has one that may be its cause.
func (c *checker) fail(field, format string, args ...any) {
	if c.failed[field] || c.source.Rejected(field) {
		return
	}
	if c.failed == nil {
		c.failed = map[string]bool{}
	}
	c.failed[field] = true
	c.problems = append(c.problems, c.source.Problem(field, format, args...))
}

func (c *checker) warn(field, format string, args ...any) {
	c.warnings = append(c.warnings, c.source.Problem(field, format, args...))
}

func child(path, name string) string { return yamlfile.Child(path, name) }
func item(path string, i int) string { return yamlfile.Item(path, i) }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// syntax is a rule for a piece of text.
type syntax struct {
	pattern *regexp.Regexp
	max     int
	want    string
}

func newSyntax(pattern string, maxLength int, want string) syntax {
	return syntax{regexp.MustCompile(`^(?:` + pattern + `)$`), maxLength, want}
}

func (s syntax) allows(text string) bool { return len(text) <= s.max && s.pattern.MatchString(text) }

const (
	dnsLabelPattern  = `[a-z0-9]([a-z0-9-]*[a-z0-9])?`
	dnsNamePattern   = dnsLabelPattern + `(\.` + dnsLabelPattern + `)*`
	labelNamePattern = `[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?`
)

var (
	dnsLabel   = newSyntax(dnsLabelPattern, 63, "at most 63 lower-case letters, digits and inner hyphens")
	dnsName    = newSyntax(dnsNamePattern, 253, "a DNS name in lower case")
	nodeName   = newSyntax(dnsNamePattern, 63, "a DNS name of at most 63 characters, in lower case") // it is a label's value too
	labelKey   = newSyntax(`(`+dnsNamePattern+`/)?`+labelNamePattern, 317, "a Kubernetes key, such as example.com/name")
	labelValue = newSyntax(`(`+labelNamePattern+`)?`, 63, "a label value: at most 63 letters, digits and inner - _ .")
	hostName   = newSyntax(`[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?`, 63, "a host's short name, as Proxmox lists it")
	storageID  = newSyntax(`[A-Za-z][\w.-]*[A-Za-z0-9]`, 128, "the ID of a Proxmox storage, such as local-lvm")
	bridgeName = newSyntax(`[\w.-]+`, 15, "the name of a bridge, such as vmbr0")
	proxmoxTag = newSyntax(`[a-z0-9_][a-z0-9_+.-]*`, 128, "a Proxmox tag: letters, digits and _ + . -")
	poolID     = newSyntax(`[\w.-]+(/[\w.-]+){0,2}`, 256, "the name of a Proxmox resource pool")
	envName    = newSyntax(`[A-Za-z_]\w*`, 128, "the name of an environment variable")
)

// matches checks a piece of text, unless it is empty.
func (c *checker) matches(field, text string, s syntax) {
	if text != "" && !s.allows(text) {
		c.fail(field, "want %s; got %.80q", s.want, text)
	}
}

// must records err, if there is one.
func (c *checker) must(field string, err error) {
	if err != nil {
		c.fail(field, "%v", err)
	}
}

// schedule checks a CronJob's schedule, unless it is empty.
func (c *checker) schedule(field, text string) {
	if text != "" {
		c.must(field, calendar.CheckCron(text))
	}
}

func (c *checker) allMatch(field string, texts []string, s syntax) {
	for i, text := range texts {
		if text == "" {
			c.fail(item(field, i), "is empty; want %s", s.want)
		}
		c.matches(item(field, i), text, s)
	}
}

func (c *checker) keysMatch(field string, keys []string, s syntax) {
	for _, key := range keys {
		if !s.allows(key) {
			c.fail(child(field, key), "the key must be %s", s.want)
		}
	}
}

func (c *checker) labels(field string, labels map[string]string) {
	keys := sortedKeys(labels)
	c.keysMatch(field, keys, labelKey)
	for _, key := range keys {
		c.matches(child(field, key), labels[key], labelValue)
	}
}

// names notices when two fields claim one name.
type names map[string]string

func (c *checker) unique(seen names, field, name string) {
	if first, taken := seen[name]; taken && name != "" {
		c.fail(field, "%q is already used by %s", name, first)
		return
	}
	seen[name] = field
}

func (c *checker) between(field string, value, low, high int) {
	if value < low || value > high {
		c.fail(field, "must be from %d to %d; got %d", low, high, value)
	}
}

// url checks a URL, unless it is empty. It is never repeated, as it may hold a password.
func (c *checker) url(field, text string, schemes ...string) {
	if text == "" {
		return
	}
	if u, err := url.Parse(text); err != nil || u.Host == "" || !slices.Contains(schemes, u.Scheme) {
		c.fail(field, "want a URL that begins with %s://", strings.Join(schemes, ":// or "))
	}
}

func (c *checker) address(field, text string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" || addr.IsUnspecified() || addr.IsMulticast() {
		c.fail(field, "want an IP address with no prefix length, such as 192.0.2.1; got %.80q", text)
		return netip.Addr{}, false
	}
	return addr.Unmap(), true
}

func (c *checker) subnet(field, text string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		c.fail(field, "want a subnet such as 10.244.0.0/16; got %.80q", text)
		return prefix, false
	}
	if prefix != prefix.Masked() {
		c.fail(field, "%s is an address within a subnet; write %s", text, prefix.Masked())
	}
	return prefix.Masked(), true
}

// subnetPair checks a list that may hold one subnet of each IP family.
func (c *checker) subnetPair(field string, texts []string) []netip.Prefix {
	var subnets []netip.Prefix
	families := map[bool]bool{}
	for i, text := range texts {
		if subnet, ok := c.subnet(item(field, i), text); ok {
			c.onePerFamily(families, item(field, i), subnet.Addr())
			subnets = append(subnets, subnet)
		}
	}
	return subnets
}

func (c *checker) onePerFamily(seen map[bool]bool, field string, addr netip.Addr) {
	if seen[addr.Is4()] {
		c.fail(field, "is the second entry of its IP family; give at most one for IPv4 and one for IPv6")
	}
	seen[addr.Is4()] = true
}

func (c *checker) secretRef(field string, ref SecretSource) {
	switch {
	case ref.Env != "" && ref.File != "":
		c.fail(field, "set env or file, not both")
	case ref.Env != "" && !envName.allows(ref.Env):
		// Most likely the secret itself, so it is not repeated.
		c.fail(child(field, "env"), "want the name of an environment variable, without $ and not its value")
	case ref.IsZero() && c.asWritten && c.source.Has(field):
		c.fail(field, "names no secret; set env or file")
	}
}

func (c *checker) patch(field string, p Patch) {
	if (p.YAML == "") == (p.File == "") {
		c.fail(field, "want either a patch or the path of a file that holds one")
	}
	c.embeddedYAML(field, p.YAML)
}

func (c *checker) embeddedYAML(field, text string) {
	if _, err := yamlfile.Read("", []byte(text)); err != nil {
		p := problemsIn(err)[0]
		c.fail(field, "on line %d of this text: %s", p.Line, p.Message)
	}
}
