package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
)

// pool is nodes that are alike. Its Overrides are in the order of its nodes.
type pool struct {
	spec.Pool
	nodes []*node
}

var numbered = regexp.MustCompile(`^(.*?)(0|[1-9]\d*)$`)

func withoutDomain(name string) string {
	name, _, _ = strings.Cut(name, ".")
	return name
}

// stem returns a name without its number: "talos-cp" for talos-cp-01.
func stem(name string) string {
	return strings.TrimRight(strings.TrimRight(withoutDomain(name), "0123456789"), "-")
}

// text makes values comparable, with no difference between what is empty and what is nil.
func text(values ...any) string {
	data, _ := json.Marshal(values) // the file's types always marshal
	return strings.NewReplacer("{}", "null", "[]", "null").Replace(string(data))
}

// shape is the same for nodes that can be in one pool: an override covers the rest.
func (n *node) shape() string {
	machine, image := n.machine, n.image
	machine.CPU, machine.Memory, machine.Labels, image.Version = 0, 0, nil, ""
	return text(n.role, machine, image)
}

// formPools puts nodes of one shape together if their names say so, or else their size.
func (d *draft) formPools() {
	byKey := map[string]*pool{}
	for _, n := range d.nodes {
		key := n.shape() + stem(n.name)
		if !slices.ContainsFunc(d.nodes, func(other *node) bool { return other != n && other.shape()+stem(other.name) == key }) {
			key = n.shape() + text(n.machine.CPU, n.machine.Memory)
		}
		if byKey[key] == nil {
			byKey[key] = &pool{}
			d.pools = append(d.pools, byKey[key])
		}
		byKey[key].nodes = append(byKey[key].nodes, n)
	}
	d.describeTalos()
	for _, p := range d.pools {
		d.describePool(p)
		d.name(p)
		d.number(p)
		d.address(p)
	}
	d.shareDefaults()
}

// commonest returns the value that most of the nodes have, or of those the first.
func commonest[T comparable](nodes []*node, of func(*node) T) (best T) {
	count, most := map[T]int{}, 0
	for _, n := range nodes {
		count[of(n)]++
	}
	for _, n := range nodes {
		if count[of(n)] > most {
			best, most = of(n), count[of(n)]
		}
	}
	return best
}

func versionOf(n *node) spec.Version { return n.image.Version }

// describeTalos gives the cluster what all images have. The pools add the rest.
func (d *draft) describeTalos() {
	t := &d.file.Spec.Talos
	t.Version = commonest(d.controlPlanes(), versionOf)
	listed := lists.Filter(d.nodes, func(n *node) bool { return n.image.Schematic == "" && n.image.Installer == "" })
	if first := d.nodes[0].image; !slices.ContainsFunc(d.nodes, func(n *node) bool {
		return n.image.Schematic != first.Schematic || n.image.Installer != first.Installer
	}) {
		t.Schematic, t.Installer = first.Schematic, first.Installer
	}
	for i, n := range listed {
		if i == 0 {
			t.Extensions, t.KernelArgs = n.image.Extensions, n.image.KernelArgs
		}
		t.Extensions = lists.Filter(t.Extensions, func(name string) bool { return slices.Contains(n.image.Extensions, name) })
		if !slices.Equal(t.KernelArgs, n.image.KernelArgs) {
			t.KernelArgs = nil
		}
	}
}

func unless[T comparable](value, inherited T) (own T) {
	if value != inherited {
		return value
	}
	return own
}

func (d *draft) describePool(p *pool) {
	first, t := p.nodes[0], d.file.Spec.Talos
	p.Role, p.Count, p.Machine = unless(first.role, spec.Worker), len(p.nodes), first.machine
	p.Networks, p.Labels = slices.Clone(p.Networks), maps.Clone(p.Labels)
	p.CPU = commonest(p.nodes, func(n *node) int { return n.machine.CPU })
	p.Memory = commonest(p.nodes, func(n *node) spec.Size { return n.machine.Memory })
	version := commonest(p.nodes, versionOf)
	p.Talos = spec.NodeTalos{
		Version: unless(version, t.Version), Schematic: unless(first.image.Schematic, t.Schematic), Installer: unless(first.image.Installer, t.Installer),
	}
	if more := lists.Filter(first.image.Extensions, func(name string) bool { return !slices.Contains(t.Extensions, name) }); len(more) > 0 {
		p.Talos.Extensions = more
	}
	if len(t.KernelArgs) == 0 {
		p.Talos.KernelArgs = first.image.KernelArgs
	}
	for _, n := range p.nodes {
		keepShared(p.Labels, n.machine.Labels)
	}
	for _, n := range p.nodes {
		p.Overrides = append(p.Overrides, spec.Override{
			CPU: unless(n.machine.CPU, p.CPU), Memory: unless(n.machine.Memory, p.Memory), Talos: spec.NodeTalos{Version: unless(n.image.Version, version)},
			Networks: slices.Clone(n.networks), Labels: without(n.machine.Labels, p.Labels),
		})
	}
}

func keepShared(shared, other map[string]string) {
	maps.DeleteFunc(shared, func(key, value string) bool { own, has := other[key]; return !has || own != value })
}

func without(own, shared map[string]string) map[string]string {
	own = maps.Clone(own)
	maps.DeleteFunc(own, func(key, _ string) bool { _, has := shared[key]; return has })
	if len(own) == 0 {
		return nil
	}
	return own
}

// sharedStem returns "" unless all of the pool's names have one.
func (p *pool) sharedStem() string {
	first := stem(p.nodes[0].name)
	if slices.ContainsFunc(p.nodes, func(n *node) bool { return stem(n.name) != first }) || randomName.MatchString(withoutDomain(p.nodes[0].name)) && len(p.nodes) == 1 {
		return ""
	}
	return first
}

// randomName matches those that Talos makes up.
var randomName = regexp.MustCompile(`^talos-[a-z0-9]{3}-[a-z0-9]{3}$`)

func (d *draft) name(p *pool) {
	name := p.sharedStem()
	for _, prefix := range []string{d.file.Metadata.Name, "talos", "k8s", d.file.Metadata.Name} {
		name = strings.TrimPrefix(name+"-", prefix+"-")
		name = strings.Trim(name, "-")
	}
	if name == "" && p.Role == spec.ControlPlane {
		name = "cp"
	}
	name = cmp.Or(name, "worker")
	unique := name
	for i := 2; slices.ContainsFunc(d.pools, func(other *pool) bool { return other.Name == unique }); i++ {
		unique = fmt.Sprint(name, "-", i)
	}
	p.Name = unique
}

func split(name string) (prefix string, number int) {
	name = withoutDomain(name)
	match := numbered.FindStringSubmatch(name)
	if match == nil {
		return name + "-", 0
	}
	number, _ = strconv.Atoi(match[2]) // one that is too long counts as none
	return match[1], number
}

// number gives the nodes the numbers in their names where it can, and the pool the pattern that goes on from them.
func (d *draft) number(p *pool) {
	prefix := commonest(p.nodes, func(n *node) string { prefix, _ := split(n.name); return prefix })
	if p.sharedStem() != "" && !slices.ContainsFunc(d.pools, func(other *pool) bool { return other.NamePattern == prefix+"{index}" }) {
		p.NamePattern = prefix + "{index}"
	}
	var numbers []int
	for _, n := range p.nodes {
		if _, number := split(n.name); number > 0 && number < len(p.nodes)+10 && p.NamePattern != "" {
			numbers = lists.AppendNew(numbers, number)
		}
	}
	ownNumbers := len(numbers) == len(p.nodes)
	for i, n := range p.nodes {
		if n.index = i + 1; ownNumbers {
			n.index = numbers[i]
		}
		pattern := cmp.Or(p.NamePattern, d.file.Metadata.Name+"-"+p.Name+"-{index}")
		p.Overrides[i].Index, p.Overrides[i].Name = n.index, unless(n.name, strings.Replace(pattern, "{index}", strconv.Itoa(n.index), 1))
	}
	for index := 1; ownNumbers && index < slices.Max(numbers); index++ {
		if !slices.Contains(numbers, index) {
			p.Skip = append(p.Skip, index)
		}
	}
	// The pool must not grow into the name of another node.
	for _, other := range d.nodes {
		own, number := split(other.name)
		if p.NamePattern == own+"{index}" && number > 0 && !slices.ContainsFunc(p.nodes, func(n *node) bool { return n.index == number }) {
			p.Skip = lists.AppendNew(p.Skip, number)
		}
	}
	slices.Sort(p.Skip)
}

// shareDefaults moves what all pools have into the defaults.
func (d *draft) shareDefaults() {
	if len(d.pools) < 2 {
		return
	}
	share(d, func(m *spec.Machine) *string { return &m.Disk.Storage })
	share(d, func(m *spec.Machine) *string { return &m.Disk.Format })
	share(d, func(m *spec.Machine) **bool { return &m.Disk.Backup })
	share(d, func(m *spec.Machine) *[]string { return &m.Nameservers })
	share(d, func(m *spec.Machine) *[]string { return &m.Tags })
	share(d, func(m *spec.Machine) *string { return &m.VM.CPUType })
	share(d, func(m *spec.Machine) *string { return &m.VM.SCSIController })
	share(d, func(m *spec.Machine) *string { return &m.VM.ResourcePool })
	share(d, func(m *spec.Machine) **bool { return &m.VM.OnBoot })
	for _, of := range []func(*spec.Machine) *map[string]string{
		func(m *spec.Machine) *map[string]string { return &m.Labels },
		func(m *spec.Machine) *map[string]string { return &m.VM.Options },
		func(m *spec.Machine) *map[string]string { return &m.Disk.Options },
	} {
		shared := maps.Clone(*of(&d.pools[0].Machine))
		for _, p := range d.pools {
			keepShared(shared, *of(&p.Machine))
		}
		for _, p := range d.pools {
			*of(&p.Machine) = without(*of(&p.Machine), shared)
		}
		*of(&d.file.Spec.Defaults) = without(shared, nil)
	}
	cards := func(p *pool) []spec.Network { return p.nodes[0].machine.Networks }
	if slices.ContainsFunc(d.pools, func(p *pool) bool { return text(cards(p)) != text(cards(d.pools[0])) }) {
		return
	}
	d.file.Spec.Defaults.Networks = cards(d.pools[0])
	for _, p := range d.pools {
		for i, network := range p.Networks {
			p.Networks[i] = spec.Network{Addresses: network.Addresses}
		}
		if !slices.ContainsFunc(p.Networks, func(n spec.Network) bool { return len(n.Addresses) > 0 }) {
			p.Networks = nil
		}
	}
}

func share[T any](d *draft, of func(*spec.Machine) *T) {
	first := *of(&d.pools[0].Machine)
	if slices.ContainsFunc(d.pools, func(p *pool) bool { return text(*of(&p.Machine)) != text(first) }) {
		return
	}
	*of(&d.file.Spec.Defaults) = first
	for _, p := range d.pools {
		*of(&p.Machine) = *new(T)
	}
}
