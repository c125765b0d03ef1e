package proxmox

import (
	"context"
	"maps"
	"net/http"
	"slices"
)

// Firewall is a VM's own firewall. Each entry has Proxmox's keys and values.
type Firewall struct {
	Options Properties `json:"options,omitempty"`
	// Rules are in the order in which they apply.
	Rules   []Properties `json:"rules,omitempty"`
	Aliases []Properties `json:"aliases,omitempty"`
	// IPSets has each set's members, by its name.
	IPSets map[string][]Properties `json:"ipSets,omitempty"`
}

// IsZero reports whether the firewall was never set up.
func (f Firewall) IsZero() bool { return len(f.Options)+len(f.Rules) == 0 }

// withoutDerived drops from a reply what Proxmox works out, and would not take back.
func withoutDerived(reply map[string]text) Properties {
	p := Properties{}
	for key, value := range reply {
		if !slices.Contains([]string{"digest", "pos", "ipversion", "errors"}, key) {
			p[key] = string(value)
		}
	}
	return p
}

func (c *Client) list(ctx context.Context, path string) ([]Properties, error) {
	rows, err := get[[]map[string]text](ctx, c, path, nil)
	return convert(rows, withoutDerived), err
}

// Firewall reads a VM's firewall.
func (c *Client) Firewall(ctx context.Context, ref VMRef) (f Firewall, err error) {
	defer func() { err = describe(err, "read the firewall of %s", ref) }()
	options, err := get[map[string]text](ctx, c, ref.route("firewall", "options"), nil)
	if err != nil {
		return f, err
	}
	f.Options = withoutDerived(options)
	if f.Rules, err = c.list(ctx, ref.route("firewall", "rules")); err != nil || f.IsZero() {
		return f, err
	}
	if f.Aliases, err = c.list(ctx, ref.route("firewall", "aliases")); err != nil {
		return f, err
	}
	sets, err := c.list(ctx, ref.route("firewall", "ipset"))
	f.IPSets = map[string][]Properties{}
	for _, set := range sets {
		if f.IPSets[set["name"]], err = c.list(ctx, ref.route("firewall", "ipset", set["name"])); err != nil {
			break
		}
	}
	return f, err
}

// CopyFirewall gives a VM the firewall that was read from another. Called again after a
// failure, it adds only what is missing. It needs VM.Config.Network.
func (c *Client) CopyFirewall(ctx context.Context, ref VMRef, want Firewall) error {
	// The options go first: Firewall reads all the rest only once there are some.
	options := params{"enable": "0"}
	maps.Copy(options, want.Options)
	err := c.do(ctx, request{method: http.MethodPut, path: ref.route("firewall", "options"), params: options, repeatable: true}, nil)
	var have Firewall
	if err == nil {
		have, err = c.Firewall(ctx, ref)
	}
	add := func(entries []Properties, present int, path ...string) {
		for _, entry := range entries[min(present, len(entries)):] {
			if err == nil {
				err = c.do(ctx, request{method: http.MethodPost, path: ref.route(append([]string{"firewall"}, path...)...), params: params(entry)}, nil)
			}
		}
	}
	add(want.Aliases, len(have.Aliases), "aliases")
	for _, name := range slices.Sorted(maps.Keys(want.IPSets)) {
		if _, made := have.IPSets[name]; !made {
			add([]Properties{{"name": name}}, 0, "ipset")
		}
		add(want.IPSets[name], len(have.IPSets[name]), "ipset", name)
	}
	// Proxmox puts each new rule first.
	rules := slices.Clone(want.Rules)
	slices.Reverse(rules)
	add(rules, len(have.Rules), "rules")
	return describe(err, "set the firewall of %s", ref)
}
