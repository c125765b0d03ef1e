package plan

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
)

// since9 has the options, and the parts of options, that Proxmox 8 does not know.
var since9 = regexp.MustCompile(`^allow-ksm=|^net\d+=.*\bhost-tunnel=|^hostpci\d+=.*\bdriver=|^machine=.*\baw-bits=`)

// checkVMOptions refuses options that this Proxmox would not take from this token. The host is
// that of the VM that is to get them, or empty for a new VM.
func (p *planner) checkVMOptions(n *state.Node, host string, set proxmox.VMOptions) {
	field := n.Want.Field + ".vm.options"
	for _, key := range slices.Sorted(maps.Keys(set)) {
		if option := key + "=" + set[key]; p.Version.Major == 8 && since9.MatchString(option) {
			p.Refuse(field, "%s needs Proxmox 9", option)
		}
	}
	if set["startup"] != "" {
		p.require(rights.Startup())
	}
	p.checkResourcePool(n, host != "")
	for _, device := range desired.Devices(set) {
		switch hosts, known := p.hostsWith(device); {
		case !p.require(rights.Mapping(device.Kind, device.Mapping)):
		case !known:
			p.Refuse(field, "%s: Proxmox has no %s mapping %s; add it under Datacenter, Resource Mappings", device.Option, device.Kind, device.Mapping)
		case host != "" && !slices.Contains(hosts, host):
			p.Refuse(field, "%s: %s is on %s, and the mapping %s has a device only on %s", device.Option, n.Name(), host, device.Mapping, state.List(hosts))
		case host != "" && p.gainsTakenDevice(n, device.Mapping):
			p.Refuse(field, "%s: %s is on %s, where no device of the mapping %s is free for it", device.Option, n.Name(), host, device.Mapping)
		}
	}
	if set["tags"] != "" {
		var before []string
		if host != "" {
			before = n.VM.Tags
		}
		p.checkTags(n, before, strings.Split(set["tags"], ";"))
	}
}

// checkResourcePool refuses a pool that a new VM cannot be made in, or one that exists not be moved to.
func (p *planner) checkResourcePool(n *state.Node, exists bool) {
	pool := n.Want.ResourcePool
	switch {
	case pool == "" || exists && pool == n.ResourcePool || !p.require(rights.SeePool(pool)):
	case !slices.Contains(p.ResourcePools, pool):
		p.Refuse(n.Want.Field+".vm.resourcePool", "Proxmox has no resource pool %s; on one of its hosts, run: pveum pool add %[1]s", pool)
	case exists && n.ResourcePool != "":
		p.require(rights.ChangePool(pool), rights.ChangePool(n.ResourcePool))
	case exists:
		p.require(rights.ChangePool(pool))
	}
}

func (p *planner) hostsWith(device desired.Device) (hosts []string, known bool) {
	for _, mapping := range p.Mappings {
		if mapping.Kind == device.Kind && mapping.Name == device.Mapping {
			return slices.Compact(slices.Sorted(slices.Values(mapping.Hosts))), true
		}
	}
	return nil, false
}

func (p *planner) checkTags(n *state.Node, before, after []string) {
	if p.TagRules == nil || p.Permissions.Has("/", "Sys.Modify") {
		return
	}
	closed := lists.Filter(slices.Concat(before, after), func(tag string) bool {
		return slices.Contains(before, tag) != slices.Contains(after, tag) && !p.TagRules.Allows(tag)
	})
	if len(closed) > 0 && p.PlanOnly {
		p.require(rights.Tags())
	} else if len(closed) > 0 {
		p.Refuse(n.Want.Field, "Proxmox does not let token %s add or remove these tags: %s; under Datacenter, Options, "+
			"list them in User Tag Access and not in Registered Tags, or give the token Sys.Modify on /", p.TokenID, state.List(closed))
	}
}
