package importer

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/pveurl"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
)

// draft is a file on its way. It follows from the reading alone.
type draft struct {
	*reading
	file  spec.Cluster
	nodes []*node
	pools []*pool
	files map[string][]byte
	// remarks has the nodes that each note is about, and order the notes.
	remarks map[string][]string
	order   []string
}

// node is one node, and what the file must say for it.
type node struct {
	*state.Found
	name string
	role spec.Role
	// machine is all that could be its pool's, and networks what is its own.
	machine  spec.Machine
	networks []spec.NodeNetwork
	image    spec.NodeTalos
	index    int
}

func describe(r *reading, opts Options) (*Result, error) {
	d := &draft{reading: r, files: map[string][]byte{}, remarks: map[string][]string{}}
	for _, found := range r.nodes {
		n := &node{Found: found, name: found.Kube.Name, role: spec.Worker}
		if found.Talos.Config.ControlPlane() {
			n.role = spec.ControlPlane
		}
		d.nodes = append(d.nodes, n)
	}
	slices.SortFunc(d.nodes, func(a, b *node) int {
		return cmp.Or(cmp.Compare(a.role, b.role), cmp.Compare(stem(a.name), stem(b.name)), len(a.name)-len(b.name), cmp.Compare(a.name, b.name))
	})
	if err := d.describeCluster(opts); err != nil {
		return nil, err
	}
	for _, n := range d.nodes {
		if err := d.describeNode(n); err != nil {
			return nil, fmt.Errorf("node %s (%s): %w", n.name, n.VM.Ref, err)
		}
	}
	d.describeServices()
	d.formPools()
	if err := d.addPatches(); err != nil {
		return nil, err
	}
	if err := d.noteDifferences(); err != nil {
		return nil, err
	}
	d.file.Spec.Proxmox.CAFile, d.file.Spec.Proxmox.Insecure = opts.CAFile, opts.Insecure
	return d.result()
}

func (d *draft) result() (*Result, error) {
	name := d.file.Metadata.Name
	text, err := render(&d.file)
	if err != nil {
		return nil, err
	}
	if _, err := spec.ParseCluster(fileName, text); err != nil {
		return nil, fmt.Errorf("the cluster gives an invalid file: %w", err)
	}
	d.files[fileName] = text
	if d.files[name+".secrets.yaml"], err = d.secrets.Marshal(); err != nil {
		return nil, err
	}
	notes := slices.Clone(d.notes)
	for _, text := range d.order {
		notes = append(notes, words.List(d.remarks[text], "and")+": "+text)
	}
	planes := len(d.controlPlanes())
	return &Result{
		Name: name, Notes: notes, files: func() map[string][]byte { return d.files },
		Summary: fmt.Sprintf("%s and %s in %s", words.Count(planes, "control plane"), words.Count(len(d.nodes)-planes, "worker"), words.Count(len(d.pools), "pool")),
	}, nil
}

// note tells of something about a node, or a pool. Those with the same text share a note.
func (d *draft) note(subject, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	d.order, d.remarks[text] = lists.AppendNew(d.order, text), lists.AppendNew(d.remarks[text], subject)
}

func (d *draft) controlPlanes() []*node {
	return lists.Filter(d.nodes, func(n *node) bool { return n.role == spec.ControlPlane })
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

func dnsLabel(text string) string {
	return strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(text), "-"), "-")
}

func (d *draft) describeCluster(opts Options) error {
	first := d.nodes[0]
	d.file = spec.Cluster{APIVersion: spec.APIVersion, Kind: spec.KindCluster}
	d.file.Metadata.Name = cmp.Or(dnsLabel(adopted.Text(first.Config.At("cluster.clusterName"))), "talos")
	s := &d.file.Spec
	for _, endpoint := range d.endpoints {
		s.Proxmox.Endpoints = append(s.Proxmox.Endpoints, strings.TrimSuffix(endpoint, pveurl.APIPath))
	}
	s.Proxmox.Region, s.Proxmox.ISOStorage = cmp.Or(d.region, d.file.Metadata.Name), d.isoStorage()
	s.Talos.FactoryURL = cmp.Or(opts.FactoryURL, factoryOf(first.Config))

	off := spec.Addon{Enabled: new(false)}
	s.Addons = spec.Addons{ChartRepository: opts.ChartRepository, Cilium: spec.Cilium{Addon: off}, ProxmoxCCM: off, TalosCCM: off, CSI: spec.CSI{Addon: off}}
	s.Restore = &spec.Restore{Fence: new(false)}
	perHost := map[string]int{}
	for _, n := range d.controlPlanes() {
		if perHost[n.VM.Ref.Host]++; perHost[n.VM.Ref.Host] > 1 {
			s.Placement.ControlPlanesPerHost = max(s.Placement.ControlPlanesPerHost, perHost[n.VM.Ref.Host])
		}
	}
	return d.describeKubernetes(first.Config)
}

// isoStorage prefers a shared one, since an ISO on a local one keeps its VM from migrating.
func (d *draft) isoStorage() string {
	fitting := lists.Filter(d.storages, func(s proxmox.Storage) bool { return s.Holds(proxmox.ContentISO) && !s.Disabled })
	rank := func(s proxmox.Storage) int {
		return slices.Index([]bool{s.Shared && len(s.Hosts) == 0, s.Name == "local", true}, true)
	}
	if len(fitting) == 0 {
		return ""
	}
	return slices.MinFunc(fitting, func(a, b proxmox.Storage) int { return rank(a) - rank(b) }).Name
}

var factoryImage = regexp.MustCompile(`^([^/]+)/(\w+-)?installer(-secureboot)?/[0-9a-f]{64}:`)

// factoryOf returns the URL of the factory that a node was installed from, or "" for the usual one.
func factoryOf(config adopted.Tree) string {
	match := factoryImage.FindStringSubmatch(adopted.Text(config.At("machine.install.image")))
	if match == nil || match[1] == "factory.talos.dev" {
		return ""
	}
	if plain := "http://" + match[1]; slices.Contains(adopted.Texts(config.At("machine.registries.mirrors"), match[1], "endpoints"), plain) {
		return plain
	}
	return "https://" + match[1]
}

func (d *draft) describeKubernetes(config adopted.Tree) error {
	k, planes := &d.file.Spec.Kubernetes, d.controlPlanes()
	k.Version = spec.Version(planes[0].Talos.Config.Kubernetes().APIServer)
	if err := d.describeEndpoint(config); err != nil {
		return err
	}
	unless := func(path, usual string) []string {
		if values := adopted.Texts(config.At(path)); !slices.Equal(values, []string{usual}) {
			return values
		}
		return nil
	}
	k.PodSubnets, k.ServiceSubnets = unless("cluster.network.podSubnets", "10.244.0.0/16"), unless("cluster.network.serviceSubnets", "10.96.0.0/12")
	if domain := adopted.Text(config.At("cluster.network.dnsDomain")); domain != "cluster.local" {
		k.DNSDomain = domain
	}
	k.ScheduleOnControlPlanes = adopted.Text(config.At("cluster.allowSchedulingOnControlPlanes")) == "true"
	if urls := config.At("cluster.extraManifests"); allHave(planes, "cluster.extraManifests", adopted.Canonical(urls)) && !mayBeSecret([]string{"urls"}, urls) {
		k.ExtraManifests = adopted.Texts(urls)
	}
	// The field sets etcd's subnets too.
	if subnets := config.At("machine.kubelet.nodeIP.validSubnets"); allHave(d.nodes, "machine.kubelet.nodeIP.validSubnets", adopted.Canonical(subnets)) &&
		allHave(planes, "cluster.etcd.advertisedSubnets", adopted.Canonical(subnets)) {
		k.NodeSubnets = adopted.Texts(subnets)
	}
	for _, n := range planes {
		for _, name := range slices.Concat(adopted.Texts(n.Config.At("cluster.apiServer.certSANs")), adopted.Texts(n.Config.At("machine.certSANs"))) {
			if name = strings.ToLower(name); name != k.Endpoint.Host && name != k.Endpoint.VIP {
				k.CertSANs = lists.AppendNew(k.CertSANs, name)
			}
		}
	}
	return nil
}

func allHave(nodes []*node, path, canonical string) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool { return adopted.Canonical(n.Config.At(path)) != canonical })
}

func (d *draft) describeEndpoint(config adopted.Tree) error {
	e, planes := &d.file.Spec.Kubernetes.Endpoint, d.controlPlanes()
	server, err := url.Parse(adopted.Text(config.At("cluster.controlPlane.endpoint")))
	if err != nil {
		return fmt.Errorf("the cluster's endpoint: %w", err)
	}
	e.Host = strings.ToLower(server.Hostname())
	if port, _ := strconv.Atoi(cmp.Or(server.Port(), "443")); port != 6443 {
		e.Port = port
	}
	for _, n := range planes {
		for _, vip := range n.Network.VIPs {
			d.taken = append(d.taken, vip)
			if e.VIP == "" && !slices.ContainsFunc(planes, func(other *node) bool { return !slices.Contains(other.Network.VIPs, vip) }) {
				e.VIP = vip.String()
			} else if e.VIP != vip.String() {
				d.note(n.name, "the VIP %s is not in the file, which has room for one that all control planes share; a new control plane does not get it", vip)
			}
		}
	}
	if e.LocalPort() != config.LocalPort() {
		e.APIServerPort = config.LocalPort()
	}
	switch address, err := netip.ParseAddr(e.Host); {
	case e.Host == e.VIP:
		e.Host = ""
	case err != nil && e.VIP == "":
		d.note("the endpoint", "whatever keeps %s pointing at the control planes must go on doing so; kubernetes.endpoint.dns can keep its records", e.Host)
	case err == nil:
		d.taken = append(d.taken, address)
		if n := lists.Find(planes, func(n *node) bool { return n.Address == address }); n != nil {
			d.note(n.name, "its address is the cluster's endpoint, so clients lose the API while it is down")
		}
	}
	return nil
}
