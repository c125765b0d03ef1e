package starter_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cluster/starter"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

const gib = int64(spec.GiB)

var vip = netip.MustParseAddr("192.0.2.200")

func hosts(count int, memory int64) []proxmoxtest.Host {
	var list []proxmoxtest.Host
	for i := range count {
		list = append(list, proxmoxtest.Host{Name: fmt.Sprint("pve", i+1), Memory: memory})
	}
	return list
}

// operator returns a client that has exactly the rights that TokenCommands grants.
func operator(t *testing.T, sim *proxmoxtest.Simulator, major int) *proxmox.Client {
	t.Helper()
	grants, err := starter.OperatorGrants(major)
	if err != nil {
		t.Fatal(err)
	}
	var acls []proxmoxtest.Grant
	for _, g := range grants {
		acls = append(acls, proxmoxtest.Grant{Path: g.Path, Privileges: g.Privileges})
	}
	return sim.Client(sim.AddToken("kubepve@pve!operator", acls...))
}

func propose(t *testing.T, pve *proxmox.Client, opts starter.Options) (*starter.Proposal, *spec.Resolved) {
	t.Helper()
	proposal, err := starter.Propose(t.Context(), pve, opts)
	if err != nil {
		t.Fatal(err)
	}
	cluster, err := spec.ParseCluster("cluster.yaml", proposal.File)
	if err != nil {
		t.Fatalf("%v\n%s", err, proposal.File)
	}
	cluster.Spec.Proxmox.AddonEndpoint = "pve1.example.com" // no pod reaches the simulator's loopback
	resolved, err := cluster.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	if warnings := resolved.Warnings(); len(warnings) > 0 {
		t.Errorf("the file draws warnings: %v", warnings)
	}
	return proposal, resolved
}

func addGuest(t *testing.T, sim *proxmoxtest.Simulator, host string, vmid int, config map[string]string) {
	t.Helper()
	if err := sim.AddGuest(proxmoxtest.Guest{Host: host, VMID: vmid, Config: config}); err != nil {
		t.Fatal(err)
	}
}

func TestTheOperatorsTokenIsEnoughAndNothingIsChanged(t *testing.T) {
	t.Parallel()
	for _, major := range []int{8, 9} {
		sim := proxmoxtest.Start(t, proxmoxtest.Config{Version: major, Name: "dc1"})
		pve := operator(t, sim, major)
		proposal, file := propose(t, pve, starter.Options{VIP: vip})
		if proposal.ProxmoxMajor != major || file.Proxmox.Region != "dc1" || !slices.Equal(file.Proxmox.Endpoints, pve.Endpoints()) {
			t.Errorf("Proxmox %d: got version %d and %+v", major, proposal.ProxmoxMajor, file.Proxmox)
		}
		if i := slices.IndexFunc(sim.Requests(), proxmoxtest.Request.IsWrite); i >= 0 {
			t.Errorf("wrote %v", sim.Requests()[i])
		}
	}
}

func TestTheClusterIsSizedToTheRoomThatIsLeft(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name    string
		hosts   []proxmoxtest.Host
		prepare func(*testing.T, *proxmoxtest.Simulator)
		want    string
	}{
		{"three large hosts", hosts(3, 64*gib), nil, "3 control planes and 3 workers on 3 hosts"},
		{"three small hosts", hosts(3, 8*gib), nil, "3 control planes and 0 workers on 3 hosts"},
		{"one large host", hosts(1, 64*gib), nil, "1 control plane and 2 workers on 1 host"},
		{"one small host", hosts(1, 8*gib), nil, "1 control plane and 1 worker on 1 host"},
		{"a host is offline", hosts(3, 64*gib), func(_ *testing.T, sim *proxmoxtest.Simulator) {
			sim.SetOnline("pve3", false)
		}, "1 control plane and 2 workers on 2 hosts"},
		{"a stopped guest holds its memory", hosts(3, 64*gib), func(t *testing.T, sim *proxmoxtest.Simulator) {
			addGuest(t, sim, "pve3", 100, map[string]string{"memory": "61440"})
		}, "1 control plane and 2 workers"},
		{"a template holds none", hosts(3, 64*gib), func(t *testing.T, sim *proxmoxtest.Simulator) {
			addGuest(t, sim, "pve3", 100, map[string]string{"memory": "61440", "template": "1"})
		}, "3 control planes and 3 workers"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			sim := proxmoxtest.Start(t, proxmoxtest.Config{Hosts: c.hosts})
			if c.prepare != nil {
				c.prepare(t, sim)
			}
			proposal, file := propose(t, sim.Client(""), starter.Options{VIP: vip})
			if !strings.HasPrefix(proposal.Summary, c.want) || fmt.Sprint(len(file.ControlPlanes())) != c.want[:1] {
				t.Errorf("got %q, want %q\n%s", proposal.Summary, c.want, proposal.File)
			}
		})
	}
}

func TestStoragesAreChosenForWhatTheyHold(t *testing.T) {
	t.Parallel()
	sim := proxmoxtest.Start(t, proxmoxtest.Config{Storages: []proxmoxtest.Storage{
		{Name: "local", Type: "dir", Size: 4000 * gib},
		{Name: "nas", Type: "nfs", Content: []string{"iso"}},
		{Name: "Fast_ZFS", Type: "zfspool", Size: 1000 * gib},
		{Name: "full", Type: "lvmthin", Size: 2000 * gib},
		{Name: "lonely", Type: "lvmthin", Size: 9000 * gib, Hosts: []string{"pve1"}},
	}})
	// A thin disk that is still empty may grow to fill its pool.
	addGuest(t, sim, "pve2", 100, map[string]string{"scsi0": "full:1990"})
	for _, host := range []string{"pve1", "pve2", "pve3"} {
		sim.SetSpace(host, "full", proxmoxtest.Space{Total: 2000 * gib})
	}

	_, file := propose(t, sim.Client(""), starter.Options{VIP: vip})
	var classes []string
	for _, class := range file.StorageClasses {
		classes = append(classes, fmt.Sprint(class.Name, "=", class.Storage, class.Default))
	}
	if got := file.Nodes[0].Disks[0].Storage + " " + file.Proxmox.ISOStorage; got != "Fast_ZFS nas" {
		t.Errorf("got disks and ISOs on %s", got)
	}
	if want := []string{"fast-zfs=Fast_ZFStrue", "full=fullfalse", "local=localfalse", "lonely=lonelyfalse"}; !slices.Equal(classes, want) {
		t.Errorf("got the classes %v, want %v", classes, want)
	}
}

func TestTheCallersChoicesReachTheFile(t *testing.T) {
	t.Parallel()
	sim := proxmoxtest.Start(t, proxmoxtest.Config{Hosts: []proxmoxtest.Host{{Name: "pve1", Bridges: []string{"vmbr0", "vmbr1"}}}})
	_, file := propose(t, sim.Client(""), starter.Options{
		Name: "1e3", VIP: netip.MustParseAddr("10.100.0.9"), Storage: "local", Bridge: "vmbr1",
		CAFile: `C:\a #b: c.pem`, FactoryURL: "https://factory.example.com", ChartRepository: "oci://charts.example.com",
	})
	got := fmt.Sprintln(file.Name, file.Kubernetes.Endpoint.VIP, file.Nodes[0].Disks[0].Storage, file.Nodes[0].NICs[0].Bridge,
		file.Proxmox.CAFile, file.Talos.FactoryURL, file.Addons.ChartRepository, file.Kubernetes.ServiceSubnets)
	// The usual service subnet would have held the VIP.
	if want := `1e3 10.100.0.9 local vmbr1 C:\a #b: c.pem https://factory.example.com oci://charts.example.com [172.29.0.0/16]` + "\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestWhatCannotWorkIsRefusedWithTheChoices(t *testing.T) {
	t.Parallel()
	sim := proxmoxtest.Start(t, proxmoxtest.Config{Hosts: []proxmoxtest.Host{{Name: "pve1", Address: "192.0.2.11"}}})
	for want, opts := range map[string]starter.Options{
		`no online host has a storage "zfs" for disk images; choose from local-lvm, local`: {VIP: vip, Storage: "zfs"},
		`no online host has a bridge "vmbr9"; choose from vmbr0`:                           {VIP: vip, Bridge: "vmbr9"},
		"is the address of a host":                     {VIP: netip.MustParseAddr("192.0.2.11")},
		"invalid file: metadata.name: want at most 63": {VIP: vip, Name: "My Lab"},
	} {
		if _, err := starter.Propose(t.Context(), sim.Client(""), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// holder is a guest whose agent reports one address.
type holder netip.Prefix

func (holder) Shutdown() {}
func (holder) Kill()     {}
func (h holder) Interfaces() ([]proxmoxtest.Interface, bool) {
	return []proxmoxtest.Interface{{Name: "eth0", Addresses: []netip.Prefix{netip.Prefix(h)}}}, true
}

func TestASecondClusterSharesNothingWithWhatIsThere(t *testing.T) {
	t.Parallel()
	sim := proxmoxtest.Start(t, proxmoxtest.Config{
		Hosts: []proxmoxtest.Host{{Name: "pve1", Address: "192.0.2.11"}},
		Boot: func(proxmoxtest.Machine) (proxmoxtest.Process, error) {
			return holder(netip.MustParsePrefix("192.0.2.250/32")), nil
		},
	})
	if _, first := propose(t, sim.Client(""), starter.Options{}); first.Name != "lab" || first.Kubernetes.Endpoint.VIP != "192.0.2.250" {
		t.Fatalf("on an empty Proxmox: %s at %s", first.Name, first.Kubernetes.Endpoint.VIP)
	}
	const nic = "virtio,bridge=vmbr0"
	addGuest(t, sim, "pve1", 100, map[string]string{"name": "live", "tags": "kubepve.lab", "agent": "1", "net0": nic})
	addGuest(t, sim, "pve1", 9999, map[string]string{"ipconfig0": "ip=192.0.2.249/24,gw=192.0.2.1", "net0": nic})
	addGuest(t, sim, "pve1", 101, map[string]string{"name": "stopped", "net0": nic, "description": marker.Marker{
		ClusterID: "id", Cluster: "lab2", Pool: "cp", Node: "stopped", VMID: 101, UUID: "u", Stage: marker.Joined, Addresses: []string{"192.0.2.248"},
	}.Describe("")})
	if err := sim.SetPower(100, true); err != nil {
		t.Fatal(err)
	}

	pve := operator(t, sim, 9)
	_, second := propose(t, pve, starter.Options{})
	if got := fmt.Sprintln(second.Name, second.Kubernetes.Endpoint.VIP, second.Addons.CSI.OwnerVMID); got != "lab3 192.0.2.247 9998\n" {
		t.Errorf("got %s", got)
	}
	for want, opts := range map[string]starter.Options{
		"already has a cluster named lab;": {Name: "lab"},
		"in use by VM 100 (live)":          {VIP: netip.MustParseAddr("192.0.2.250")},
		"in use by VM 101 (stopped)":       {VIP: netip.MustParseAddr("192.0.2.248")},
	} {
		if _, err := starter.Propose(t.Context(), pve, opts); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAFullHostGetsTheSolversRefusal(t *testing.T) {
	t.Parallel()
	sim := proxmoxtest.Start(t, proxmoxtest.Config{Hosts: hosts(1, 4*gib)})
	_, err := starter.Propose(t.Context(), sim.Client(""), starter.Options{VIP: vip})
	if _, ok := errors.AsType[*placement.Refusal](err); !ok {
		t.Errorf("got %v", err)
	}
}

func TestATokenThatCannotSeeEveryGuestIsRefused(t *testing.T) {
	t.Parallel()
	sim := proxmoxtest.Start(t, proxmoxtest.Config{})
	token := sim.AddToken("half@pve!blind", proxmoxtest.Grant{Path: "/", Privileges: []string{"Sys.Audit", "Datastore.Audit", "SDN.Use"}})
	_, err := starter.Propose(t.Context(), sim.Client(token), starter.Options{VIP: vip})
	if !errors.Is(err, proxmox.ErrForbidden) || !strings.Contains(err.Error(), "VM.Audit on /vms") {
		t.Errorf("got %v", err)
	}
}

func TestProxmoxAcceptsEachRoleOfTheTokenCommands(t *testing.T) {
	t.Parallel()
	for _, major := range []int{8, 9} {
		pve := proxmoxtest.Start(t, proxmoxtest.Config{Version: major}).Client("")
		script, err := starter.TokenCommands(major)
		if err != nil {
			t.Fatal(err)
		}
		grants, _ := starter.OperatorGrants(major)
		for _, g := range grants {
			if err := pve.PutRole(t.Context(), proxmox.Role{Name: g.Role, Privileges: g.Privileges}); err != nil {
				t.Errorf("Proxmox %d: %v", major, err)
			}
			want := fmt.Sprintf("pveum role add %s --privs '%s'\npveum acl modify %s --users kubepve@pve --roles %[1]s\n", g.Role, strings.Join(g.Privileges, " "), g.Path)
			if !strings.Contains(script, want) {
				t.Errorf("Proxmox %d: the script lacks\n%s", major, want)
			}
		}
	}
	if _, err := starter.TokenCommands(7); err == nil {
		t.Error("Proxmox 7 was accepted")
	}
}
