package plan_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

const labFile = `
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: [https://pve.example.com:8006], region: lab}
  talos: {version: v1.12.6}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  placement: {controlPlanesPerHost: 2}
  defaults: {cpu: 2, memory: 4Gi, disk: {storage: data, size: 20Gi}}
  pools:
    - {name: cp, role: controlplane, count: 3}
    - {name: worker, count: 2}
`

var hostNames = []string{"pve1", "pve2", "pve3"}

// fatal is what both testing and rapid have.
type fatal interface {
	Fatalf(format string, args ...any)
}

func must(t fatal, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// model is a cluster as a few values, on which tasks take no time.
type model struct {
	t          fatal
	file       *spec.Cluster
	eraseDisks []string
	machines   []*machine
	// members has the names of etcd's members, and volumes the host of each volume.
	members, volumes []string
	lastVMID         int
	// host is the one that the running command names, and evacuated has those that it has closed.
	host      string
	evacuated []string
	// adjust changes each observation.
	adjust func(*state.Cluster)
}

type machine struct {
	vm            *state.VM
	running, dead bool
}

func (m *machine) up() bool { return m.running && !m.dead }

func newModel(t fatal) *model {
	file, err := spec.ParseCluster("cluster.yaml", []byte(labFile))
	must(t, err)
	return &model{t: t, file: file, lastVMID: 99}
}

func (m *model) pool(i int) *spec.Pool { return &m.file.Spec.Pools[i] }

func (m *model) machine(name string) *machine {
	return lists.Find(m.machines, func(c *machine) bool { return c.vm.Marker.Node == name })
}

func (m *model) hasQuorum() bool {
	up := lists.Filter(m.members, func(name string) bool { return m.machine(name) != nil && m.machine(name).up() })
	return len(up) > len(m.members)/2
}

// reachable counts the volumes whose hosts have a worker.
func (m *model) reachable() int {
	return len(lists.Filter(m.volumes, func(host string) bool {
		return slices.ContainsFunc(m.machines, func(c *machine) bool { return !c.vm.Marker.ControlPlane && c.vm.Ref.Host == host })
	}))
}

func (m *model) observe() plan.Input {
	file, err := m.file.Resolve()
	must(m.t, err)
	want := &desired.Cluster{File: file, ID: "0123456789abcdef"}
	seen := &state.Cluster{Datacenter: m.datacenter(want), Guests: &state.Guests{}, Found: state.Findings{Locate: file.Problem}, Diffs: map[state.ID]state.Diff{}}
	if !m.hasQuorum() {
		seen.KubeErr = errors.New("etcd has no quorum")
	}
	for i, n := range file.Nodes {
		seen.Nodes = append(seen.Nodes, &state.Node{ID: state.ID{Pool: n.Pool, Index: n.Index}, Want: &file.Nodes[i]})
	}
	for _, c := range m.machines {
		n := lists.Find(seen.Nodes, func(n *state.Node) bool { return n.ID == c.vm.ID() })
		if n == nil {
			n = &state.Node{ID: c.vm.ID()}
			seen.Nodes = append(seen.Nodes, n)
		}
		seen.Ours = append(seen.Ours, c.vm)
		m.describe(want, n, c)
	}
	for _, n := range seen.Nodes[:len(file.Nodes)] {
		seen.Diffs[n.ID], err = want.DiffWithoutTalos(n)
		must(m.t, err)
	}
	if seen.KubeErr == nil {
		for _, name := range m.members {
			seen.Members = append(seen.Members, talos.EtcdMember{Hostname: name})
		}
		for i, host := range m.volumes {
			handle := csi.Handle{Region: "lab", Zone: host, Storage: "data", Disk: fmt.Sprint("vm-9999-pvc-", i)}
			var pv corev1.PersistentVolume
			pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: csi.DriverName, VolumeHandle: handle.String()}
			pv.Name, pv.Spec.Capacity = handle.PVName(), corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("100Gi")}
			pv.Spec.ClaimRef, pv.Status.Phase = &corev1.ObjectReference{Namespace: "shop", Name: fmt.Sprint("db-", i)}, corev1.VolumeBound
			seen.Volumes = append(seen.Volumes, pv)
		}
	}
	if m.adjust != nil {
		m.adjust(seen)
	}
	return plan.Input{Want: want, Seen: seen, EraseDisks: m.eraseDisks}
}

func (m *model) datacenter(want *desired.Cluster) *state.Datacenter {
	d := &state.Datacenter{Quorate: true, Permissions: proxmox.Permissions{"/": {}}, Storages: []proxmox.Storage{
		{Name: "local", Content: []string{proxmox.ContentISO}}, {Name: "data", Content: []string{proxmox.ContentImages}},
	}}
	for _, grant := range []rights.Grant{rights.VMs(), rights.ISOs(""), rights.Disks(""), rights.SeeStorage(""), rights.Network("")} {
		for _, privilege := range grant.Privileges {
			d.Permissions["/"][privilege] = true
		}
	}
	for _, name := range hostNames {
		h := &state.Host{
			Host: proxmox.Host{Name: name, Online: true, CPUs: 64, Memory: 1 << 40}, Bridges: []string{"vmbr0"},
			Volumes: map[string][]proxmox.Volume{"local": {{ID: want.BootImage(&want.File.Nodes[0])}}, "data": nil},
		}
		for _, s := range d.Storages {
			h.Storages = append(h.Storages, proxmox.StorageStatus{Name: s.Name, Content: s.Content, Active: true, Total: 1 << 42})
		}
		d.Hosts = append(d.Hosts, h)
	}
	return d
}

func (m *model) describe(want *desired.Cluster, n *state.Node, c *machine) {
	n.VM, n.Host, n.Running = c.vm, c.vm.Ref.Host, c.running
	n.Talos = talos.Status{State: talos.Unreachable, Reason: "it is down"}
	if c.up() {
		n.Talos = talos.Status{
			State: talos.Configured, Stage: "running", Image: nodeconfig.Image(want.File.Talos.ForNodes()), EtcdData: slices.Contains(m.members, n.Name()),
			Services: []talos.Service{{Name: "apid", Healthy: true}, {Name: "kubelet", Healthy: true}},
		}
		n.Talos.Services = append(n.Talos.Services, talos.Service{Name: "etcd", Healthy: n.Talos.EtcdData && m.hasQuorum()})
	}
	if m.hasQuorum() && n.At(marker.Joined) {
		n.Kube = &corev1.Node{}
		if n.Want != nil {
			n.Kube.Labels = want.Marks(n).Labels
		}
		if c.up() {
			n.Kube.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		}
	}
}

// configure gives a node's VM all that the file asks for.
func (m *model) configure(want *desired.Cluster, n *state.Node, ref proxmox.VMRef, stage marker.Stage) *state.VM {
	parse := func(options proxmox.VMOptions) *proxmox.VM {
		return (&proxmox.VM{Ref: ref, Options: options, Pending: []proxmox.PendingChange{{Key: "smbios1", Value: fmt.Sprint("uuid=", ref.VMID)}}}).Next()
	}
	options := want.VMSettings(n.Want)
	for i, disk := range n.Want.Disks {
		_, properties, _ := strings.Cut(options[state.DiskSlot(i)], ",")
		options[state.DiskSlot(i)] = fmt.Sprintf("%s:vm-%d-disk-%d,%s,size=%dG", disk.Storage, ref.VMID, i, properties, disk.Size>>30)
	}
	vm := &state.VM{VM: parse(options), Marker: want.NewMarker(n.Want, ref.VMID, fmt.Sprint(ref.VMID))}
	d, err := want.DiffVM(&state.Node{Want: n.Want, Host: ref.Host, VM: vm})
	must(m.t, err)
	maps.Copy(options, d.Set)
	vm.VM, vm.Marker.Stage = parse(options), stage
	vm.Marker.Evacuated, vm.Marker.StandsInFor = m.evacuated, n.StandsInFor
	return vm
}

// run does a plan's first tasks. It returns false at one that a real run would wait for in vain.
func (m *model) run(in plan.Input, p *plan.Plan, tasks int) bool {
	for _, task := range p.Tasks[:tasks] {
		for _, step := range task.Steps {
			if step.Kind == change.Etcd && len(m.members) > 0 {
				m.t.Fatalf("a second etcd is bootstrapped")
			} else if step.Kind == change.Etcd {
				m.members = []string{lists.Find(m.machines, func(c *machine) bool { return c.vm.Marker.ControlPlane }).vm.Marker.Node}
			} else if step.Kind != change.Node {
				m.doToHost(task.Op, step)
			} else if n := p.Seen().Node(step.Name); !m.do(task.Op, in.Want, n, p.Hosts[n.ID]) {
				return false
			}
		}
		if task.Op == plan.Join && !m.hasQuorum() {
			return false
		}
	}
	return true
}

func (m *model) do(op plan.Op, want *desired.Cluster, n *state.Node, host string) bool {
	c := lists.Find(m.machines, func(c *machine) bool { return c.vm.ID() == n.ID })
	leaveEtcd := func(name string) {
		had := m.hasQuorum()
		m.members = slices.DeleteFunc(m.members, func(member string) bool { return member == name })
		if had && !m.hasQuorum() {
			m.t.Fatalf("etcd loses its quorum with %s", name)
		}
	}
	if c != nil && c.keptOff() && slices.Contains([]plan.Op{plan.BringUp, plan.Update, plan.Resume, plan.Start, plan.SwitchOn, plan.Reboot}, op) {
		m.t.Fatalf("%s is to stay off, and is in a task to %s", n.Name(), op)
	}
	switch {
	case op == plan.Remove || op == plan.Dismiss:
		leaveEtcd(c.vm.Marker.Node)
		m.machines = slices.DeleteFunc(m.machines, func(other *machine) bool { return other == c })
	case op == plan.BringUp && c == nil:
		if slices.Contains(m.members, n.Want.Name) && !m.hasQuorum() {
			return false
		}
		leaveEtcd(n.Want.Name) // the member of a VM that was deleted by hand
		if m.isClosed(host) {
			m.t.Fatalf("%s is made on %s, which is drained or evacuated", n.Name(), host)
		}
		m.lastVMID++
		m.machines = append(m.machines, &machine{vm: m.configure(want, n, proxmox.VMRef{Host: host, VMID: m.lastVMID}, marker.New), running: true})
	case op == plan.BringUp:
		c.running = true
		return !c.dead // a run waits for its Talos to answer
	case op == plan.Join && (!m.hasQuorum() || c.dead):
		return false
	case op == plan.Join:
		if c.vm = m.configure(want, n, c.vm.Ref, marker.Joined); c.vm.Marker.ControlPlane {
			m.members = lists.AppendNew(m.members, c.vm.Marker.Node)
		}
	case op == plan.Update || op == plan.Resume:
		c.vm = m.configure(want, n, c.vm.Ref, marker.Joined)
	default:
		return m.switchPower(op, c)
	}
	return true
}

// apply plans and runs all of it, or returns why the plan was refused.
func (m *model) apply() (*plan.Plan, error) {
	in := m.observe()
	p, err := plan.Apply(context.Background(), in)
	if err == nil && !m.run(in, p, len(p.Tasks)) {
		err = errStuck
	}
	return p, err
}

var errStuck = errors.New("the run waits for a node that is dead")
