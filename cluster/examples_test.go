package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/dnstest"
	"github.com/kubepve/kubepve/test/sandbox"
)

// These tests apply the example files, and check what Proxmox, Talos and DNS
// then hold. Their machine configs and chart values are checked where they are
// made, in cluster/internal/nodeconfig and cluster/addons.

// useExample takes an example as it is, but for where things are reached.
func (r *rig) useExample(tb testing.TB, name string) *rig {
	tb.Helper()
	local := r.file.Spec
	text, err := os.ReadFile(filepath.Join("..", "examples", name))
	must(tb, err)
	r.parse(tb, string(text))
	s := &r.file.Spec
	s.Proxmox.Endpoints, s.Proxmox.CAFile = local.Proxmox.Endpoints, local.Proxmox.CAFile
	s.Talos.FactoryURL, s.Addons.ChartRepository = local.Talos.FactoryURL, local.Addons.ChartRepository
	if s.Kubernetes.Endpoint.VIP != "" {
		s.Kubernetes.Endpoint.VIP = local.Kubernetes.Endpoint.VIP
	}
	return r.withSecrets(tb)
}

// booted waits for a node to run from its disk.
func (r *rig) booted(tb testing.TB, name string) (info talostest.Info) {
	tb.Helper()
	vmid := r.vm(tb, name).VMID
	eventually(tb, name+" to run", func(context.Context) error {
		if info = r.Machine(vmid).Info(); info.Phase != talostest.Running {
			return fmt.Errorf("it is %s", info.Phase)
		}
		return nil
	})
	return info
}

func tags(guest proxmoxtest.Guest) []string {
	return slices.Sorted(slices.Values(strings.Split(guest.Config["tags"], ";")))
}

func TestTheCloudIntegrationExample(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{NoKubernetes: true, Proxmox: func(c *proxmoxtest.Config) {
		c.Storages = append(c.Storages,
			proxmoxtest.Storage{Name: "local-zfs", Type: "zfspool", Content: []string{"images"}, Size: 1 << 40},
			proxmoxtest.Storage{Name: "ceph", Type: "rbd", Shared: true, Content: []string{"images"}, Size: 1 << 40})
	}}, pair).useExample(t, "cloud-integration.yaml")
	r.file.Spec.Defaults.Networks[0].DHCP6 = new(true)
	must(t, r.bootstrap(t.Context()))

	macs := map[string]bool{}
	for _, want := range []struct{ name, host, role, visibility, bridge, size, disk string }{
		{"a-controlplane-example-com", "pve1", "controlplane", "private", "vmbr1", "4VCPU-8GB", "local-lvm:"},
		{"b-controlplane-example-com", "pve2", "controlplane", "private", "vmbr1", "4VCPU-8GB", "local-lvm:"},
		{"c-controlplane-example-com", "pve3", "controlplane", "private", "vmbr1", "4VCPU-8GB", "local-lvm:"},
		{"apps-worker-example-com", "pve1", "worker", "private", "vmbr1", "8VCPU-16GB", "local-zfs:"},
		{"edge-worker-example-com", "pve2", "worker", "public", "vmbr0", "4VCPU-8GB", "local-lvm:"},
	} {
		guest := r.vm(t, want.name)
		config := guest.Config
		same(t, "host", want.host, guest.Host)
		same(t, "tags", slices.Sorted(slices.Values([]string{"kubepve.prod", "kubernetes", want.role, want.visibility})), tags(guest))
		same(t, "cpu, system and agent", "host l26 1", config["cpu"]+" "+config["ostype"]+" "+config["agent"])
		contains(t, config["description"], "Talos "+want.role+" of example.com")
		contains(t, config["virtio0"], want.disk, "backup=1")
		contains(t, config["net0"], "bridge="+want.bridge)
		contains(t, config["boot"], "order=virtio0;ide2")
		macs[config["net0"][:len("virtio=00:00:00:00:00:00")]] = true

		image := "local:iso/" + talos.Image{Schematic: talos.Schematic{Extensions: []string{talos.GuestAgent}}.ID(), Version: "v1.12.6"}.FileName()
		contains(t, image, "ce4c980550dd")
		contains(t, strings.Join(r.Proxmox.Volumes(want.host, "local"), " "), image)
		same(t, "metadata", talostest.Metadata{
			Hostname: want.name, InstanceID: fmt.Sprint(guest.VMID), InstanceType: want.size,
			ProviderID: fmt.Sprint("proxmox://dc1/", guest.VMID), Region: "dc1", Zone: want.host,
		}, r.booted(t, want.name).Metadata)
	}
	same(t, "distinct MAC addresses", 5, len(macs))
	for _, n := range r.status(t).Nodes {
		if !slices.ContainsFunc(n.Addresses, netip.Addr.Is4) || !slices.ContainsFunc(n.Addresses, netip.Addr.Is6) {
			t.Errorf("%s has the addresses %v, want both families", n.Name, n.Addresses)
		}
	}

	before := r.vm(t, "a-controlplane-example-com").Config["net0"]
	// Proxmox is asked to shut down only the node whose Talos will not.
	r.Talos.SetIntercept(func(call talostest.Request) (fault talostest.Fault) {
		if call.Method == "Shutdown" && strings.HasPrefix(call.Machine.Info().Name, "edge") {
			fault.Err = errors.New("not now")
		}
		return fault
	})
	r.carryOut(t, destroying)
	var shutdowns []string
	for _, request := range r.Proxmox.Requests() {
		if strings.HasSuffix(request.Path, "/shutdown") {
			shutdowns = append(shutdowns, request.Params.Get("timeout")+" "+request.Params.Get("forceStop"))
		}
	}
	same(t, "timeout and forceStop of each shutdown", []string{"180 1"}, shutdowns)
	same(t, "machines that powered off by themselves", 5, len(r.did(talostest.PoweredOff)))
	must(t, r.applyUntil(t.Context(), cluster.StepStart, ""))
	same(t, "the card of a node made again", before, r.vm(t, "a-controlplane-example-com").Config["net0"])
}

func TestTheMultiSiteExample(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, pair).useExample(t, "multi-site.yaml")
	s := &r.file.Spec
	zone := dnstest.NewZone("example.com", dnstest.Record{Name: "www", Type: "A", Data: "192.0.2.80", TTL: 300})
	strangers := zone.Lines()
	digitalOcean := httptest.NewServer(zone.DigitalOcean("do-token"))
	defer digitalOcean.Close()
	s.Kubernetes.Endpoint.DNS.DigitalOcean.URL = digitalOcean.URL
	r.env["DIGITALOCEAN_TOKEN"], r.env["TS_AUTHKEY"] = "do-token", "tskey-1"
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprintf(w, "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: default}}", request.URL.Path[1:])
	}))
	defer web.Close()
	s.Addons.CSI.URL, s.Addons.ProxmoxCCM.URL, s.Kubernetes.ExtraManifests = web.URL+"/driver", web.URL+"/ccm", []string{web.URL + "/metrics"}
	s.Defaults.Networks[0].DHCP6 = new(true)
	for _, host := range []string{"pve1", "pve2", "pve3"} {
		must(t, r.Proxmox.AddISO(host, s.Talos.ISO, r.Factory.ISO("v1.12.6", talos.GuestAgent)))
	}
	records := func() []string {
		return slices.DeleteFunc(zone.Lines(), func(line string) bool { return !strings.HasPrefix(line, "k8s") })
	}
	var atBootstrap []string
	r.Talos.SetIntercept(func(call talostest.Request) talostest.Fault {
		if call.Method == "Bootstrap" {
			atBootstrap = records()
		}
		return talostest.Fault{}
	})
	r.apply(t)

	var want []string
	for _, n := range r.status(t).Nodes[:2] {
		want = append(want, "k8s 30 A "+n.Addresses[0].String(), "k8s 30 AAAA "+n.Addresses[1].String())
	}
	same(t, "records at the bootstrap", slices.Sorted(slices.Values(want)), atBootstrap)
	same(t, "bootstraps", 1, r.Talos.History().Bootstraps)
	same(t, "downloads", false, slices.ContainsFunc(r.writes(), func(w string) bool { return strings.HasSuffix(w, "download-url") }))
	same(t, "controller", "virtio-scsi-pci", r.vm(t, "apps-worker-example-com").Config["scsihw"])
	contains(t, strings.Join(r.booted(t, "apps-worker-example-com").Extensions, " "), "siderolabs/tailscale")
	labels := r.node(t, "b-controlplane-example-com").Labels
	same(t, "labels", "true pve2 dc1", labels["example.com/public"]+" "+labels["example.com/host"]+" "+labels["example.com/proxmox-cluster"])
	kubeconfig, err := r.open(t).Kubeconfig()
	must(t, err)
	contains(t, string(kubeconfig), "https://k8s.example.com:7443")

	ctx, client := t.Context(), r.kube().Client
	for _, name := range []string{"driver", "ccm", "metrics"} {
		_, err := client.CoreV1().ConfigMaps("default").Get(ctx, name, metav1.GetOptions{})
		must(t, err)
	}
	for namespace, name := range map[string]string{"csi-proxmox": "proxmox-csi-plugin", "kube-system": "proxmox-cloud-controller-manager"} {
		_, err := client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		must(t, err)
	}

	t.Run("an inline manifest is updated, with no reboot", func(t *testing.T) {
		r.Talos.ResetHistory()
		s.Kubernetes.OIDC.AdminGroups = []string{"ops"}
		r.apply(t)
		binding, err := client.RbacV1().ClusterRoleBindings().Get(ctx, "kubepve-oidc-admins", metav1.GetOptions{})
		must(t, err)
		same(t, "group", "oidc:ops", binding.Subjects[0].Name)
		same(t, "boots", nil, r.did(talostest.Booted))
	})
	t.Run("a control plane that goes is taken out of DNS", func(t *testing.T) {
		s.Nodes = slices.Delete(s.Nodes, 1, 2)
		r.apply(t)
		same(t, "records", want[:2], records())
	})
	t.Run("destroy removes our records and no others", func(t *testing.T) {
		r.carryOut(t, destroying)
		same(t, "records", strangers, zone.Lines())
	})
}

func TestTheAutomaticPlacementExample(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{NoKubernetes: true, Hosts: 5}, pair).useExample(t, "automatic-placement.yaml")
	r.Proxmox.SetOnline("pve2", false)
	// All hosts are the same size, so only what is free makes pve4 the roomiest.
	for i, host := range []string{"pve1", "pve3", "pve5"} {
		must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: host, VMID: 100 + i, Config: map[string]string{"name": "other", "memory": "65536"}}))
	}

	t.Run("too few hosts for the control planes", func(t *testing.T) {
		r.pool("cp").Count = 5
		defer func() { r.pool("cp").Count = 3 }()
		_ = r.refuses(t, "5 new control planes need a place", "room for 4 of the 5 nodes of cp")
	})
	t.Run("a pool that does not fit", func(t *testing.T) {
		r.pool("w").Count = 50
		defer func() { r.pool("w").Count = 3 }()
		_ = r.refuses(t, "memory", "of the 50 nodes of w")
	})

	must(t, r.bootstrap(t.Context()))
	hosts := map[string]string{}
	for _, guest := range r.Proxmox.Guests()[3:] {
		name := guest.Config["name"]
		hosts[name] = guest.Host
		same(t, "tags", []string{"dev", "kubepve.kub-dev"}, tags(guest))
		contains(t, guest.Config["net0"], map[bool]string{false: "tag=20", true: "tag=30"}[strings.Contains(name, "web")])
		r.booted(t, name)
	}
	same(t, "hosts", map[string]string{
		"kub-dev-cp1": "pve4", "kub-dev-cp2": "pve1", "kub-dev-cp3": "pve3",
		"kub-dev-w1": "pve4", "kub-dev-w2": "pve4", "kub-dev-w3": "pve4", "kub-dev-web1": "pve4", "kub-dev-web2": "pve4",
	}, hosts)

	groups := r.status(t).Inventory().All.Children
	same(t, "hosts in the groups cp, w and web", []int{3, 3, 2}, []int{len(groups["cp"].Hosts), len(groups["w"].Hosts), len(groups["web"].Hosts)})
	web := r.vm(t, "kub-dev-web2")
	want := cluster.InventoryHost{Address: r.Machine(web.VMID).Info().Addresses[0].Addr(), Host: "pve4", VMID: web.VMID}
	same(t, "its inventory entry", fmt.Sprint(want), fmt.Sprint(groups["web"].Hosts["kub-dev-web2"]))
}

func TestATalosconfigForStaticAddressesNeedsNoProxmox(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../examples/static-addresses.yaml")
	must(t, err)
	file, err := spec.ParseCluster("static-addresses.yaml", text)
	must(t, err)
	file.Spec.Secrets = spec.Secrets{}
	r := &rig{file: file, dir: t.TempDir()}
	// Its addresses are in the file, so neither Proxmox nor a node is asked.
	config, err := r.withSecrets(t).open(t).Talosconfig(t.Context())
	must(t, err)
	resolved, err := file.Resolve()
	must(t, err)
	for _, n := range resolved.ControlPlanes() {
		contains(t, string(config), n.NICs[0].Addresses[0].Addr().String())
	}
}
