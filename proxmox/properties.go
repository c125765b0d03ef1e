package proxmox

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Properties are the parts of an option's value, which Proxmox writes as
// key=value pairs between commas.
type Properties map[string]string

// ParseProperties reads a value such as "local-lvm:vm-100-disk-0,size=32G". The
// part that has no key is stored under defaultKey.
func ParseProperties(s, defaultKey string) (Properties, error) {
	p := Properties{}
	for part := range strings.SplitSeq(s, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		key, value, keyed := strings.Cut(part, "=")
		if !keyed {
			key, value = defaultKey, part
		}
		if key == "" || value == "" {
			return nil, fmt.Errorf("%q in %q is not key=value", part, s)
		}
		if _, seen := p[key]; seen {
			return nil, fmt.Errorf("%q sets %s twice", s, key)
		}
		p[key] = value
	}
	return p, nil
}

// String returns the properties as a value for Proxmox, sorted by key.
func (p Properties) String() string {
	keys := slices.Sorted(maps.Keys(p))
	return strings.Join(convert(keys, func(key string) string { return key + "=" + p[key] }), ",")
}

// after returns the properties behind a leading part.
func (p Properties) after(first string) string {
	if len(p) == 0 {
		return first
	}
	return first + "," + p.String()
}

func (p Properties) take(key string) string {
	value := p[key]
	delete(p, key)
	return value
}

func (p Properties) clone() Properties {
	out := Properties{}
	maps.Copy(out, p)
	return out
}

// normalBool returns "1" or "0" for each way in which Proxmox lets a boolean be
// written, and anything else as it is.
func normalBool(s string) string {
	switch strings.ToLower(s) {
	case "on", "yes", "true":
		return "1"
	case "off", "no", "false":
		return "0"
	}
	return s
}

func isTrue(s string) bool { return normalBool(s) == "1" }
