package spec

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxNodes is the size of the largest cluster that Kubernetes supports.
const maxNodes = 5000

const defaultsField = "spec.defaults"

// poolSpec is a pool or a single node on its way to becoming Nodes.
type poolSpec struct {
	Pool
	field    string
	host     string // a single node's pin
	single   bool
	defaults Machine
	merged   Machine
	check    *checker
}

func poolsOf(c *checker, s ClusterSpec) []*poolSpec {
	var pools []*poolSpec
	for i, p := range s.Pools {
		pools = append(pools, &poolSpec{Pool: p, field: item("spec.pools", i)})
	}
	for i, n := range s.Nodes {
		pool := Pool{Name: n.Name, Role: n.Role, Count: 1, Machine: n.Machine, Talos: n.Talos, Placement: n.Placement}
		pools = append(pools, &poolSpec{Pool: pool, field: item("spec.nodes", i), host: n.Host, single: true})
	}
	for _, p := range pools {
		p.Role = cmp.Or(p.Role, Worker)
		p.check, p.defaults, p.merged = c, s.Defaults, p.over(s.Defaults)
		fillDefaults(&p.merged)
	}
	return pools
}

// origin returns the field that gave the pool a setting: its own, or the default's.
func (p *poolSpec) origin(setting string) string {
	// If neither has the setting, it belongs to whichever has more of its path.
	for path := setting; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if p.check.source.Has(child(p.field, path)) {
			break
		}
		if p.check.source.Has(child(defaultsField, path)) {
			return child(defaultsField, setting)
		}
	}
	return child(p.field, setting)
}

// indexes returns the numbers of the pool's nodes.
func (p *poolSpec) indexes() []int {
	skipped := map[int]bool{}
	for i, index := range p.Skip {
		skipped[index] = true
		if index == 0 {
			p.check.fail(item(p.field+".skip", i), "nodes are numbered from 1")
		}
	}
	var indexes []int
	for index := 1; len(indexes) < p.Count; index++ {
		if !skipped[index] {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

func (r *Resolved) resolveNodes(c *checker, s ClusterSpec) {
	checkSharedNetworks(c, s.Defaults.Networks)
	poolNames, nodeNames, macs := names{}, map[string]Node{}, names{}
	var ranges []addressRange
	for _, p := range poolsOf(c, s) {
		c.matches(p.field+".name", p.Name, dnsLabel)
		c.unique(poolNames, p.field+".name", p.Name)
		r.Pools = append(r.Pools, ResolvedPool{Name: p.Name, Role: p.Role, Count: p.Count, Placement: p.Placement, Field: p.field})
		if p.Count > maxNodes-len(r.Nodes) {
			c.fail(p.field+".count", "the cluster would pass the limit of %d nodes", maxNodes)
			return
		}

		template, networks, indexes := p.template(r), p.networks(), p.indexes()
		p.checkOverrides(indexes)
		for i, network := range networks {
			ranges = append(ranges, network.ranges...)
			c.unique(macs, item(p.field+".networks", i)+".mac", network.MAC)
		}
		for _, index := range indexes {
			node := p.node(r, template, index)
			own, addresses := p.networksOf(index, networks, macs)
			ranges = append(ranges, addresses...)
			for i, network := range own {
				node.NICs = append(node.NICs, network.nic(c, r.Name, node, i))
			}
			short, _, _ := strings.Cut(node.Name, ".") // all that etcd knows it by
			if other, taken := nodeNames[short]; taken && !c.failed[p.field+".name"] && p.Name != "" {
				c.fail(p.origin("namePattern"), "node %d of %s and node %d of %s would both be named %s; use {pool} and {index} in the pattern",
					other.Index, other.Pool, node.Index, node.Pool, short)
			}
			nodeNames[short] = node
			r.Nodes = append(r.Nodes, node)
		}
	}
	r.checkRanges(c, ranges)
	r.checkShape(c)
}

// checkShape looks at the cluster's nodes as a whole.
func (r *Resolved) checkShape(c *checker) {
	field := "spec.pools"
	if len(r.Pools) > 0 && strings.HasPrefix(r.Pools[0].Field, "spec.nodes") {
		field = "spec.nodes"
	}
	controlPlanes := len(r.ControlPlanes())
	switch {
	case controlPlanes == 0 && !c.source.Rejected("spec.nodes"):
		c.fail(field, "the cluster has no control plane; add a pool or a node with role: controlplane")
	case controlPlanes%2 == 0:
		c.warn(field, "%d control planes survive no more failures than %d; use an odd number", controlPlanes, controlPlanes-1)
	}
	if controlPlanes == len(r.Nodes) && !r.Kubernetes.ScheduleOnControlPlanes {
		c.warn(field, "there are no workers, so ordinary pods cannot run; add some, or set spec.kubernetes.scheduleOnControlPlanes")
	}
	if ids := r.Proxmox.VMIDs; ids.To >= ids.From && ids.To-ids.From+1 < len(r.Nodes) {
		c.fail("spec.proxmox.vmids", "holds %d IDs, but there are %d nodes", ids.To-ids.From+1, len(r.Nodes))
	}
}

func (p *poolSpec) checkOverrides(indexes []int) {
	seen := names{}
	for i, o := range p.Overrides {
		field := item(p.field+".overrides", i)
		p.check.unique(seen, field+".index", strconv.Itoa(o.Index))
		p.check.matches(field+".host", o.Host, hostName)
		if !slices.Contains(indexes, o.Index) {
			p.check.warn(field+".index", "the pool has no node %d, so this changes nothing", o.Index)
		}
	}
}

// node returns the pool's node of one index, without its network interfaces.
func (p *poolSpec) node(r *Resolved, template Node, index int) Node {
	c, n := p.check, clone(template)
	n.Index = index
	values := placeholders{
		"{cluster}": r.Name, "{environment}": r.Environment, "{domain}": r.Domain, "{region}": r.Proxmox.Region,
		"{pool}": p.Name, "{name}": p.Name, "{index}": strconv.Itoa(index), "{role}": string(p.Role),
		"{public}": strconv.FormatBool(n.Public), "{visibility}": map[bool]string{true: "public", false: "private"}[n.Public],
	}
	n.Name = p.nodeName(values)
	if o, field := p.overrideOf(index); o.Name != "" {
		c.matches(field+".name", o.Name, nodeName)
		n.Name = o.Name
	}

	values["{node}"] = n.Name
	n.Tags = slices.Concat(c.tags(defaultsField, p.defaults.Tags, values), c.tags(p.field, p.Tags, values))
	if r.Environment != "" {
		n.Tags = append(n.Tags, r.Environment)
	}
	slices.Sort(n.Tags)
	n.Tags = slices.Compact(n.Tags)

	values[hostMark] = hostMark
	n.Description = c.expand(p.origin("vm.description"), n.Description, values)
	for _, key := range sortedKeys(n.Labels) {
		n.Labels[key] = c.label(p.origin("labels."+key), key, n.Labels[key], values)
	}
	for i, service := range n.ExtensionServices {
		for _, name := range sortedKeys(service.Environment) {
			field := item("spec.talos.extensionServices", i) + ".environment." + name
			service.Environment[name] = c.expand(field, service.Environment[name], values)
		}
	}

	if i := slices.IndexFunc(p.Overrides, func(o Override) bool { return o.Index == index }); i >= 0 {
		o, field := p.Overrides[i], item(p.field+".overrides", i)
		n.Host = o.Host
		p.resize(&n, field, o)
		n.changeTalos(c, field+".talos", o.Talos)
		n.Taints = c.addTaints(n.Taints, field, o.Taints)
		n.Patches = append(n.Patches, placePatches(field+".patches", o.Patches)...)
		labels := maps.Clone(o.Labels)
		for _, key := range sortedKeys(labels) {
			labels[key] = c.label(field+".labels."+key, key, labels[key], values)
		}
		n.Labels = mergeMaps(n.Labels, labels)
	}
	return n
}

func (p *poolSpec) nodeName(values placeholders) string {
	pattern := "{cluster}-{pool}-{index}"
	if p.single {
		pattern = "{cluster}-{name}"
	}
	field := p.origin("namePattern")
	name := strings.ReplaceAll(p.check.expand(field, cmp.Or(p.merged.NamePattern, pattern), values), ".", "-")
	// A bad cluster or pool name has a message of its own.
	if !dnsLabel.allows(name) && dnsLabel.allows(values["{cluster}"]) && dnsLabel.allows(p.Name) {
		p.check.fail(field, "gives the name %q; want %s", name, dnsLabel.want)
	}
	return name
}

func (c *checker) tags(path string, patterns []string, values placeholders) []string {
	tags := make([]string, len(patterns))
	for i, pattern := range patterns {
		field := item(path+".tags", i)
		tags[i] = strings.ToLower(c.expand(field, pattern, values))
		if !proxmoxTag.allows(tags[i]) {
			c.fail(field, "want %s; got %.80q", proxmoxTag.want, tags[i])
		}
	}
	return tags
}

// addTaints appends taints. One with the key and effect of an earlier one replaces it.
func (c *checker) addTaints(taints []Taint, path string, more []Taint) []Taint {
	for i, taint := range more {
		field := item(path+".taints", i)
		c.matches(field+".key", taint.Key, labelKey)
		c.matches(field+".value", taint.Value, labelValue)
		fillDefaults(&taint)
		taints = slices.DeleteFunc(taints, func(t Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect })
		taints = append(taints, taint)
	}
	return taints
}

func placePatches(field string, patches []Patch) []Patch {
	patches = slices.Clone(patches)
	for i := range patches {
		patches[i].Field = item(field, i)
	}
	return patches
}
