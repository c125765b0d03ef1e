package importer

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Before Talos 1.7 a bundle had no RSA key, which takes seconds to find.
var bundle = sync.OnceValue(func() *secrets.Bundle { return must(secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)) })

// site makes nodes as Terraform's Talos provider and talhelper do: with machinery's generator, and patches.
type site struct {
	reading
	pve *proxmoxtest.Simulator
	// made is the Talos that the configs were generated for. The nodes run 1.12.
	made     *config.VersionContract
	endpoint string
	platform string
	image    talos.Schematic
	vm       map[string]string
}

func newSite(t *testing.T, made *config.VersionContract, endpoint string) *site {
	t.Helper()
	pve := must(proxmoxtest.New(proxmoxtest.Config{
		Hosts:    []proxmoxtest.Host{{Name: "pve1", CPUs: 32, Memory: 128 << 30}, {Name: "pve2", CPUs: 32, Memory: 128 << 30}},
		Storages: []proxmoxtest.Storage{{Name: "fast", Type: "lvmthin", VolumeGroup: "pve", ThinPool: "data", Content: []string{"images"}, Size: 2 << 40}},
	}))
	t.Cleanup(pve.Close)
	must(pve.Listen("pve1", "127.0.0.1:0"))
	return &site{
		reading: reading{endpoints: []string{"https://pve1.example.com:8006/api2/json"}, region: "home"},
		pve:     pve, made: made, endpoint: endpoint, platform: "nocloud", image: talos.Schematic{Extensions: []string{talos.GuestAgent}},
		vm: map[string]string{"cores": "4", "memory": "8192", "cpu": "host", "onboot": "1", "agent": "1", "scsihw": "virtio-scsi-single", "virtio0": "fast:32"},
	}
}

// add makes a node. An option of "" takes the site's away.
func (s *site) add(t *testing.T, name string, role machine.Type, options map[string]string, patches ...string) *state.Found {
	t.Helper()
	vmid := 100 + len(s.nodes)
	ref := proxmox.VMRef{Host: fmt.Sprint("pve", 1+vmid%2), VMID: vmid}
	all := map[string]string{"name": name, "smbios1": fmt.Sprintf("uuid=00000000-0000-4000-8000-%012d", vmid), "net0": fmt.Sprintf("virtio=BC:24:11:00:00:%02X,bridge=vmbr0", vmid)}
	maps.Copy(all, s.vm)
	maps.Copy(all, options)
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	must(0, s.pve.AddGuest(proxmoxtest.Guest{Host: ref.Host, VMID: vmid, Config: all}))

	input := must(generate.NewInput("prod", s.endpoint, "1.34.3", generate.WithSecretsBundle(bundle()), generate.WithVersionContract(s.made),
		generate.WithInstallDisk("/dev/sda"), generate.WithInstallImage("factory.talos.dev/installer/"+s.image.ID()+":v1.9.5")))
	patched := must(configpatcher.Apply(configpatcher.WithConfig(must(input.Config(role))), must(configpatcher.LoadPatches(patches))))
	n := &state.Found{
		Kube: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, VM: must(s.pve.Client("").VM(t.Context(), ref)),
		Address: netip.AddrFrom4([4]byte{198, 51, 100, byte(vmid)}), Installation: talos.Installation{Platform: s.platform, Schematic: new(s.image)},
		Talos: talos.Status{State: talos.Configured, Image: talos.Image{Version: "v1.12.6", Schematic: s.image.ID()}, Config: must(talos.ParseConfig(must(patched.Bytes())))},
	}
	n.Kube.Labels, n.Config = n.Talos.Config.Labels(), must(adopted.Parse(n.Talos.Config))
	for key := range n.Kube.Labels {
		if strings.HasPrefix(key, "node.kubernetes.io/") {
			delete(n.Kube.Labels, key)
		}
	}
	n.Network = adopted.ReadNetwork(n.Config, n.VM)
	if s.nodes = append(s.nodes, n); role.IsControlPlane() {
		s.secrets = must(n.Talos.Config.Secrets())
	}
	return n
}

// describe checks that the file says all that the cluster is, and compares what it wrote with testdata.
func (s *site) describe(t *testing.T, secret string) *Result {
	t.Helper()
	result, err := describe(&s.reading, Options{})
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	files := result.files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		text := string(files[name])
		if strings.Contains(name, "secrets") {
			text = ""
		}
		fmt.Fprintf(&got, "==> %s\n%s", name, text)
	}
	fmt.Fprintf(&got, "==> notes\n%s\n", strings.Join(result.Notes, "\n"))
	for _, never := range []string{secret, bundle().Cluster.Secret, "the first apply would change"} {
		if strings.Contains(got.String()+fmt.Sprintf("%+v", result), never) {
			t.Errorf("%q is in:\n%s", never, &got)
		}
	}
	golden := filepath.Join("testdata", t.Name()+".txt")
	if *update {
		must(0, os.WriteFile(golden, []byte(got.String()), 0o644))
	}
	if diff := cmp.Diff(string(must(os.ReadFile(golden))), got.String()); diff != "" {
		t.Errorf("run with -update to accept (-want +got):\n%s", diff)
	}
	return result
}

const withoutCNI = `cluster: {network: {cni: {name: none}}, proxy: {disabled: true}, externalCloudProvider: {enabled: true}}
machine: {kubelet: {extraArgs: {rotate-server-certificates: "true"}}}`

// Nodes listed one by one, with metadata in snippets, DHCP, Cilium and the cloud controllers.
func TestCloudIntegration(t *testing.T) {
	t.Parallel()
	s := newSite(t, config.TalosVersion1_12, "https://api.example.com:6443")
	maps.Copy(s.vm, map[string]string{"ide2": "fast:cloudinit", "cicustom": "meta=local:snippets/meta.yaml", "ipconfig0": "ip=dhcp,ip6=dhcp", "nameserver": "192.0.2.53", "acpi": "1"})
	noForwarding := `machine: {features: {hostDNS: {forwardKubeDNSToHost: false}}}`
	plane := `machine: {features: {kubernetesTalosAPIAccess: {enabled: true, allowedRoles: [os:reader], allowedKubernetesNamespaces: [kube-system]}}}
cluster: {inlineManifests: [{name: csi, contents: "token_secret: hunter2\n"}]}`
	for _, key := range []string{"alpha", "beta", "gamma"} {
		s.add(t, key+"-controlplane-example-com", machine.TypeControlPlane, map[string]string{"tags": "controlplane;kubernetes;public"}, withoutCNI, noForwarding, plane)
	}
	s.add(t, "delta-worker-example-com", machine.TypeWorker, map[string]string{"tags": "kubernetes;private;worker", "net0": "virtio=BC:24:11:00:01:01,bridge=vmbr1,firewall=1,mtu=1,tag=20"}, withoutCNI, noForwarding)
	s.describe(t, "hunter2")
}

// A public name on a port of its own, Tailscale, OIDC, dual stack, and the metal installer.
func TestAcrossSites(t *testing.T) {
	t.Parallel()
	s := newSite(t, config.TalosVersion1_11, "https://k8s.example.com:8443")
	s.platform, s.image.Extensions, s.vm["scsihw"] = "metal", []string{"siderolabs/tailscale", talos.GuestAgent}, "virtio-scsi-pci"
	add := func(name string, role machine.Type, more ...string) {
		s.add(t, name, role, nil, append(more, withoutCNI, fmt.Sprintf(`machine:
  install: {disk: /dev/vda}
  network: {hostname: %[1]s}
  nodeLabels: {example.com/host: pve%[2]d, example.com/public: "%[3]t"}
  kubelet: {nodeIP: {validSubnets: [100.64.0.0/10, "fd7a:115c:a1e0::/96"]}}
cluster:
  controlPlane: {localAPIServerPort: 8443}
  network: {podSubnets: [10.244.0.0/16, "fd00:10:244::/56"], serviceSubnets: [10.96.0.0/12, "fd00:10:96::/112"]}
---
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: tailscale
environment: [TS_HOSTNAME=%[1]s, TS_AUTHKEY=tskey-hunter2]
`, name, 1+len(s.nodes)%2, len(s.nodes) == 0))...)
	}
	for i := range 3 {
		add(fmt.Sprint("prod-cp-", i), machine.TypeControlPlane, `cluster:
  allowSchedulingOnControlPlanes: true
  extraManifests: [https://example.com/metrics-server.yaml]
  apiServer: {certSANs: [k8s.example.net], extraArgs: {oidc-issuer-url: "https://id.example.com", oidc-client-id: kubernetes}}`)
	}
	add("prod-worker-0", machine.TypeWorker)
	s.describe(t, "hunter2")
}

func TestNoSecretOfAnImageOrAServiceIsInTheFile(t *testing.T) {
	t.Parallel()
	for _, argument := range []string{"talos.config=https://me:hunter2@example.com/config", "talos.config.inline=hunter2"} {
		s := newSite(t, config.TalosVersion1_12, "https://api.example.com:6443")
		s.image.KernelArgs = []string{"net.ifnames=0", argument}
		s.add(t, "cp", machine.TypeControlPlane, nil, `{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: ups, environment: [UPS_PASS=hunter2, UPS_HOST=192.0.2.7]}`)
		result := must(describe(&s.reading, Options{}))
		text := string(result.files()[fileName]) + strings.Join(result.Notes, "\n")
		if strings.Contains(text, "hunter2") || strings.Contains(text, "would change") || !strings.Contains(text, s.image.ID()) || !strings.Contains(text, "192.0.2.7") {
			t.Errorf("%s gives:\n%s", argument, text)
		}
	}
}

func TestADataDiskIsNotTakenForTheBootDisk(t *testing.T) {
	t.Parallel()
	s := newSite(t, config.TalosVersion1_12, "https://api.example.com:6443")
	vm := s.add(t, "cp", machine.TypeControlPlane, nil).VM
	vm.BootOrder, vm.Disks = []string{"scsi0"}, append(vm.Disks, proxmox.Disk{Slot: "scsi0", Storage: "fast", Volume: "fast:vm-9000-disk-0"})
	if _, err := describe(&s.reading, Options{}); !strings.Contains(fmt.Sprint(err), "it boots from scsi0, so virtio0 may hold data") {
		t.Errorf("got %v", err)
	}
}

// Configs from the days of Talos 1.7, with addresses in them, on VMs that have grown apart.
func oldSite(t *testing.T) *site {
	t.Helper()
	s := newSite(t, config.TalosVersion1_7, "https://192.0.2.10:6443")
	s.platform, s.image = "metal", talos.Schematic{Extensions: []string{"siderolabs/iscsi-tools"}}
	maps.Copy(s.vm, map[string]string{
		"virtio0": "", "scsi0": "fast:32.5,ssd=1,discard=on", "scsihw": "", "agent": "", "onboot": "", "sockets": "2", "cores": "2",
		"bios": "ovmf", "machine": "q35", "efidisk0": "fast:1,efitype=4m", "ide2": "none,media=cdrom",
	})
	add := func(name string, role machine.Type, last int, link string, options map[string]string, more ...string) *state.Found {
		return s.add(t, name, role, options, append(more, fmt.Sprintf(`machine:
  certSANs: [192.0.2.10, 127.0.0.1]
  network:
    hostname: %s
    nameservers: [192.0.2.53]
    interfaces: [{interface: ens18, addresses: [192.0.2.%d/24], routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1}], %s}]
  registries: {config: {registry.example.com: {auth: {username: ci, password: hunter2}}}}
  sysctls: {fs.inotify.max_user_watches: "1048576"}`, name, last, link))...)
	}
	open := `[{op: remove, path: /cluster/apiServer/admissionControl}, {op: replace, path: /cluster/apiServer/auditPolicy/rules/0/level, value: None}]`
	for i, role := range []machine.Type{machine.TypeInit, machine.TypeControlPlane, machine.TypeControlPlane} {
		add(fmt.Sprint("k8s-master-0", i+1), role, 11+i, "vip: {ip: 192.0.2.10}", nil, open)
	}
	add("k8s-node-01", machine.TypeWorker, 21, "", nil)
	add("k8s-node-02", machine.TypeWorker, 22, "vlans: [{vlanId: 30, dhcp: true}]", map[string]string{"memory": "16384"}, `machine: {sysctls: {vm.nr_hugepages: "1024"}}`)
	add("k8s-node-04", machine.TypeWorker, 24, "", map[string]string{"net0": "e1000=BC:24:11:00:01:04,bridge=vmbr0"}).Talos.Image.Version = "v1.13.9"
	s.image.Extensions = []string{"siderolabs/nvidia-container-toolkit", "siderolabs/iscsi-tools"}
	add("gpu", machine.TypeWorker, 26, "", map[string]string{"hostpci0": "0000:01:00,pcie=1", "args": "-cpu host", "scsi1": "fast:500"},
		`machine: {disks: [{device: /dev/sdb, partitions: [{mountpoint: /var/mnt/models}]}]}`)
	return s
}

func TestGrownApart(t *testing.T) {
	t.Parallel()
	result, dir := oldSite(t).describe(t, "hunter2"), t.TempDir()

	t.Run("secrets are for their owner alone, and git ignores them", func(t *testing.T) {
		must(result.Save(dir))
		for _, name := range []string{"prod.secrets.yaml", "secrets/all.yaml"} {
			path := filepath.Join(dir, name)
			if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 || !strings.Contains(string(must(os.ReadFile(filepath.Join(filepath.Dir(path), ".gitignore")))), filepath.Base(name)) {
				t.Errorf("%s has the mode %o, or is not ignored", name, mode)
			}
		}
	})
	t.Run("a second save finishes the first, and overwrites no edit", func(t *testing.T) {
		file, patch := filepath.Join(dir, fileName), filepath.Join(dir, "patches", "all.yaml")
		must(0, os.Remove(file))
		must(result.Save(dir))
		must(0, errors.Join(os.Remove(patch), os.WriteFile(file, []byte("edited"), 0o644)))
		_, err := result.Save(dir)
		if _, missing := os.Stat(patch); !errors.Is(err, fs.ErrExist) || missing == nil || string(must(os.ReadFile(file))) != "edited" {
			t.Errorf("got %v, and something was written", err)
		}
	})
}

func TestWhatAnEditDoesToAnAdoptedNode(t *testing.T) {
	t.Parallel()
	s := oldSite(t)
	s.nodes = s.nodes[:1]
	s.nodes[0].VM.BootOrder, s.nodes[0].VM.Options["vcpus"] = []string{"ide0", "scsi0"}, "4"
	s.nodes[0].VM.Disks = append(s.nodes[0].VM.Disks, proxmox.Disk{Slot: "ide0", CDROM: true, Volume: "local:iso/metal-amd64.iso"})
	files := must(describe(&s.reading, Options{})).files()
	patch := func(text string) func(*spec.ClusterSpec) {
		return func(s *spec.ClusterSpec) { s.Talos.Patches = append(s.Talos.Patches, spec.Patch{YAML: text}) }
	}
	want := func(edit func(*spec.ClusterSpec)) *desired.Cluster {
		file := must(spec.ParseCluster(fileName, files[fileName]))
		edit(&file.Spec)
		return &desired.Cluster{
			File: must(file.Resolve()), Secrets: s.secrets, Manifests: func() ([]talos.Manifest, error) { return nil, nil },
			Lookup: spec.Lookup{ReadFile: func(name string) ([]byte, error) { return files[filepath.ToSlash(name)], nil }},
		}
	}
	original := want(func(*spec.ClusterSpec) {})
	adoptedNode := state.Node{Want: &original.File.Nodes[0]}
	must(0, original.Adopt(&adoptedNode, s.nodes[0]))

	for name, c := range map[string]struct {
		edit func(*spec.ClusterSpec)
		want string
	}{
		"a sysctl is all that changes":          {patch(`machine: {sysctls: {vm.swappiness: "1"}}`), "machine.sysctls[vm.swappiness]"},
		"a reboot puts the disk before the ISO": {func(s *spec.ClusterSpec) { s.Pools[0].CPU = 6 }, "vm.cores vm.sockets vm.vcpus vm.agent vm.boot"},
		"an upgrade keeps the platform":         {func(s *spec.ClusterSpec) { s.Talos.Version = "v1.13.9" }, "talos.version machine.install.grubUseUKICmdline machine.install.image vm.agent vm.boot metal-installer"},
		"the boot disk grows where it is":       {func(s *spec.ClusterSpec) { s.Pools[0].Disk.Size = 40 * spec.GiB }, "vm.scsi0.size vm.agent vm.boot"},
		"a new disk takes a VirtIO slot":        {func(s *spec.ClusterSpec) { s.Pools[0].ExtraDisks = []spec.Disk{{Size: spec.GiB}} }, "vm.virtio1"},
		"name servers become the file's":        {func(s *spec.ClusterSpec) { s.Pools[0].Nameservers = []string{"192.0.2.54"} }, "ResolverConfig ResolverConfig.nameservers[0].address machine.network.nameservers"},
		"another address needs a new VM":        {func(s *spec.ClusterSpec) { s.Pools[0].Networks[0].Addresses = []string{"192.0.2.99/24"} }, "new VM for addresses"},
		"and a disk by a name that it lacks":    {patch(`machine: {disks: [{device: /dev/vdb, partitions: [{mountpoint: /var/mnt/a}]}]}`), "new VM for data disks"},
		"so does a patch of its links":          {patch(`machine: {network: {interfaces: [{interface: eth1, dhcp: true}]}}`), "new VM for links"},
	} {
		t.Run(name, func(t *testing.T) {
			edited, n := want(c.edit), adoptedNode
			n.Want = &edited.File.Nodes[0]
			d := must(edited.Diff(&n))
			var got []string
			for _, field := range d.Fields {
				got = append(got, field.Path)
			}
			if d.Upgrade {
				got = append(got, strings.Split(must(edited.Installer(&n)), "/")[1])
			}
			if d.NeedsNewVM != "" {
				got = append(got, "new VM for "+d.NeedsNewVM)
			}
			if diff := cmp.Diff(c.want, strings.Join(got, " ")); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestNewNodesGetWhatSuitsThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, config.TalosVersion1_12, "https://api.example.com:6443")
	n := s.add(t, "cp", machine.TypeControlPlane, map[string]string{"scsi0": "fast:32", "virtio0": "fast:100", "boot": "order=scsi0"}, `machine:
  kubelet: {extraArgs: {provider-id: "proxmox://home/100"}}
  disks: [{device: /dev/vda, partitions: [{mountpoint: /var/mnt/data}]}]
  sysctls: {vm.swappiness: "1"}
cluster: {etcd: {extraArgs: {quota-backend-bytes: "4000000000"}}}`)
	s.resourcePools = map[int]string{n.VM.Ref.VMID: "k8s"}
	result := must(describe(&s.reading, Options{}))
	files := result.files()
	for name, want := range map[string]string{fileName: "resourcePool: k8s", "patches/all.yaml": "device: /dev/vdb", "patches/controlplane.yaml": "quota-backend-bytes"} {
		if text := string(files[name]); !strings.Contains(text, want) || strings.Contains(text, "provider-id") {
			t.Errorf("want %q, and no provider ID, in %s:\n%s", want, name, text)
		}
	}
	if notes := strings.Join(result.Notes, "\n"); strings.Contains(notes, "would change") {
		t.Error(notes)
	}

	vm := &state.VM{VM: n.VM}
	vm.Marker.Adopted = &marker.Adopted{Disks: []string{"scsi0", "virtio0"}}
	vm.Disks = append(vm.Disks, proxmox.Disk{Slot: "scsi1", Volume: "fast:vm-9000-disk-0"}, proxmox.Disk{Slot: "scsi2", Volume: "fast:vm-9999-pvc-a"})
	if got := state.ClaimDisks(vm); !slices.Equal(got, []string{"fast:vm-9999-pvc-a"}) {
		t.Errorf("a drain would wait for %q", got)
	}
}

func TestCredentialsStayAsTheyRun(t *testing.T) {
	t.Parallel()
	s := newSite(t, config.TalosVersion1_9, "https://api.example.com:6443")
	s.add(t, "cp", machine.TypeControlPlane, nil, `machine:
  install: {extraKernelArgs: [talos.config.inline=hunter2]}
  env: {API_TOKEN: "a${X}b$${Y}", OTHER: "${Z}"}
  registries: {config: {example.com: {auth: {username: me, password: "${PASSWORD}"}}}}`,
		`{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: ups, environment: ["UPS_PASSWORD=${X}", "UPS_HOST=${Y}"]}`)
	result := must(describe(&s.reading, Options{}))
	if notes := strings.Join(result.Notes, "\n"); strings.Contains(notes, "would change") {
		t.Error(notes)
	}
	for name, text := range result.files() {
		if strings.Contains(string(text), "hunter2") != (name == "secrets/all.yaml") {
			t.Errorf("the inline config belongs in secrets/all.yaml alone, and %s has:\n%s", name, text)
		}
	}
}

func TestAHostNameMayHaveADomainAndANodesNameToo(t *testing.T) {
	t.Parallel()
	s := newSite(t, config.TalosVersion1_9, "https://api.example.com:6443")
	s.add(t, "cp", machine.TypeControlPlane, nil, `machine: {network: {hostname: cp.example.com}}`)
	for _, name := range []string{"w1.example.com", "w3.example.com"} {
		s.add(t, name, machine.TypeWorker, nil, `machine: {network: {hostname: `+name+`}, kubelet: {registerWithFQDN: true}}`)
	}
	result := must(describe(&s.reading, Options{}))
	if notes := strings.Join(result.Notes, "\n"); strings.Contains(notes, "would change") {
		t.Error(notes)
	}
	file := must(must(spec.ParseCluster(fileName, result.files()[fileName])).Resolve())
	got := fmt.Sprint(file.Nodes[0].Name, " ", file.Nodes[1].Name, " ", file.Nodes[2].Name, " ", must(file.Spare("w", 1)).Name)
	if want := "cp w1.example.com w3.example.com w4"; got != want {
		t.Errorf("the nodes and the next one are %s, want %s", got, want)
	}
}
