package proxmox

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
)

// Permissions are the effective rights of a user or a token: by ACL path and
// privilege, whether the paths below inherit it.
//
// Proxmox lists only paths with some right, so a path that NoAccess empties
// seems to inherit. [Client.Privileges] is exact, at one request a path.
type Permissions map[string]map[string]bool

// Has reports whether the privilege holds at an ACL path, such as "/vms/100".
func (p Permissions) Has(at, privilege string) bool {
	at = path.Clean("/" + at)
	if listed, ok := p[at]; ok {
		_, has := listed[privilege]
		return has
	}
	return p.inherited(path.Dir(at))[privilege]
}

// inherited returns the rights that a path hands down. A deeper ACL replaces
// those above it, unless it does not propagate.
func (p Permissions) inherited(at string) map[string]bool {
	for ; at != "/"; at = path.Dir(at) {
		for _, propagates := range p[at] {
			if propagates {
				return p[at]
			}
		}
	}
	return p["/"]
}

// Missing returns those of the privileges that do not hold at a path.
func (p Permissions) Missing(at string, privileges ...string) []string {
	var missing []string
	for _, privilege := range privileges {
		if !p.Has(at, privilege) {
			missing = append(missing, privilege)
		}
	}
	return missing
}

// Everywhere reports whether the privilege holds at a path and at all below it.
// With "/vms" and "VM.Audit", it says whether lists of guests are complete.
func (p Permissions) Everywhere(at, privilege string) bool {
	at = path.Clean("/" + at)
	for listed := range p {
		if below(listed, at) && (!p.Has(listed, privilege) || !p.inherited(listed)[privilege]) {
			return false
		}
	}
	return p.Has(at, privilege) && p.inherited(at)[privilege]
}

func below(child, parent string) bool {
	return parent == "/" || len(child) > len(parent) && child[:len(parent)+1] == parent+"/"
}

// Permissions returns the effective rights of a user or token ID, or with "" the
// client's own. Those of others need Sys.Audit on /access.
func (c *Client) Permissions(ctx context.Context, subject string) (Permissions, error) {
	return c.permissions(ctx, subject, "")
}

// Privileges is like [Client.Permissions] for one path, and returns sorted names.
func (c *Client) Privileges(ctx context.Context, subject, at string) ([]string, error) {
	at = path.Clean("/" + at)
	all, err := c.permissions(ctx, subject, at)
	return slices.Sorted(maps.Keys(all[at])), err
}

func (c *Client) permissions(ctx context.Context, subject, at string) (Permissions, error) {
	p := params{}
	p.set("userid", subject)
	p.set("path", at)
	reply, err := get[map[string]map[string]number](ctx, c, "/access/permissions", p)
	if err != nil {
		return nil, describe(err, "read the permissions of %s", cmp.Or(subject, c.TokenID()))
	}
	all := Permissions{}
	for listed, privileges := range reply {
		all[listed] = map[string]bool{}
		for privilege, propagates := range privileges {
			all[listed][privilege] = propagates != 0
		}
	}
	return all, nil
}
