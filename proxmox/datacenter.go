package proxmox

import (
	"cmp"
	"context"
	"slices"
)

// TagRules say which tags the token may put on a guest, or take off one.
type TagRules struct {
	// Free is set if it may use any tag that is not Registered. Otherwise it may use those in Allowed.
	Free                bool
	Allowed, Registered []string
}

// Allows reports whether a token without Sys.Modify on / may use a tag. One with it may use any.
func (r TagRules) Allows(tag string) bool {
	return slices.Contains(r.Allowed, tag) || r.Free && !slices.Contains(r.Registered, tag)
}

// TagRules reads the datacenter's rules for tags. It needs Sys.Audit on /.
func (c *Client) TagRules(ctx context.Context) (TagRules, error) {
	reply, err := get[struct {
		Allowed    []text `json:"allowed-tags"`
		Registered []text `json:"registered-tags"`
		Access     struct {
			Allow string `json:"user-allow"`
		} `json:"user-tag-access"`
	}](ctx, c, "/cluster/options", nil)
	asString := func(t text) string { return string(t) }
	return TagRules{
		Free: cmp.Or(reply.Access.Allow, "free") == "free", Allowed: convert(reply.Allowed, asString), Registered: convert(reply.Registered, asString),
	}, describe(err, "read the datacenter's options")
}

// Mapping is a name for a device, under which a token may pass it to a VM.
type Mapping struct {
	// Kind is "pci" or "usb".
	Kind, Name string
	// Hosts names a host once for each such device that it has.
	Hosts []string
	// Paths has the address of each of those devices, such as 0000:01:00.0.
	Paths []string
}

// PathsOn returns the addresses of the devices that a host has.
func (m Mapping) PathsOn(host string) (paths []string) {
	for i, path := range m.Paths {
		if m.Hosts[i] == host {
			paths = append(paths, path)
		}
	}
	return paths
}

// Mappings lists by name those of a kind on which the token has Mapping.Use or Mapping.Audit.
func (c *Client) Mappings(ctx context.Context, kind string) ([]Mapping, error) {
	type row struct {
		ID  text
		Map []string
	}
	rows, err := get[[]row](ctx, c, route("cluster", "mapping", kind), nil)
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.ID, b.ID) })
	return convert(rows, func(r row) Mapping {
		each := func(key string) []string {
			return convert(r.Map, func(device string) string { return property("", device, key) })
		}
		return Mapping{Kind: kind, Name: string(r.ID), Hosts: each("node"), Paths: each("path")}
	}), describe(err, "list the %s mappings", kind)
}
