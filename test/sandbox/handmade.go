package sandbox

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/tools"
)

// HandmadeName is the name of the cluster that [Sandbox.StartHandmade] makes,
// and HandmadePassword a registry's password in its machine configs.
const (
	HandmadeName     = "shop"
	HandmadePassword = "open-sesame-4711"
)

// HandmadeOptions shape a Talos cluster that somebody else built.
type HandmadeOptions struct {
	// ControlPlanes defaults to three, and Workers to two. One more worker, talos-store, has a data disk.
	ControlPlanes, Workers int
}

// handmadeNode is one VM of such a cluster.
type handmadeNode struct {
	Name, Host, MAC, Installer string
	VMID                       int
	Address                    netip.Prefix
	VIP, Gateway               netip.Addr
	ControlPlane, DataDisk     bool
}

// StartHandmade makes a Talos cluster with plain calls of Proxmox's API and with talosctl,
// and returns it with the path of its talosconfig. It has Calico, and the CSI driver with
// the classes "data" (the default) and "data-retain". Every boot disk is scsi0.
//
// Its control planes, talos-cp-01 and up, are as Terraform's bpg provider makes them: a nocloud
// image with the guest agent, and addresses from a cloud-init drive. Its workers, talos-worker-1
// and up, are as the Telmate provider does: a metal image without the agent, the ISO
// still in its drive, and addresses in the machine config.
func (s *Sandbox) StartHandmade(ctx context.Context, o HandmadeOptions) (_ *Cluster, talosconfig string, _ error) {
	nodes, dir := s.handmadeNodes(o), s.path("handmade")
	registry := strings.TrimPrefix(s.FactoryURL, "http://")
	err := talosctl(ctx, dir, "gen", "config", HandmadeName, "https://"+netip.AddrPortFrom(nodes[0].VIP, 6443).String(),
		"--kubernetes-version", KubernetesVersion, "--config-patch",
		render("handmade-all.yaml", map[string]any{"Region": Region, "Registry": registry, "Password": HandmadePassword}))
	if err != nil {
		return nil, "", err
	}
	endpoints := []string{"config", "endpoint"}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		if err := s.createHandmade(ctx, n); err != nil {
			return nil, "", fmt.Errorf("making the VM of %s: %w", n.Name, errors.Join(err, group.Wait()))
		}
		if n.ControlPlane {
			endpoints = append(endpoints, n.Address.Addr().String())
		}
		group.Go(func() error { return s.installHandmade(groupCtx, dir, n) })
	}
	if err := group.Wait(); err != nil {
		return nil, "", err
	}
	for _, args := range [][]string{endpoints, {"config", "node", endpoints[2]}, {"bootstrap"}} {
		if err := talosctl(ctx, dir, args...); err != nil {
			return nil, "", err
		}
	}
	if err := poll(ctx, "the bootstrap", func() (bool, error) { return s.Cluster(HandmadeName) != nil, nil }); err != nil {
		return nil, "", err
	}
	c := s.Cluster(HandmadeName)
	// The driver's node plugin tolerates no taint, so it runs on the workers alone.
	if err := c.Apply(ctx, render("calico.yaml", nil)+"---\n"+s.driverManifests(HandmadeName)); err != nil {
		return nil, "", err
	}
	return c, filepath.Join(dir, "talosconfig"), poll(ctx, "the nodes of "+HandmadeName, func() (bool, error) { return c.handmadeReady(ctx, nodes) })
}

func (s *Sandbox) handmadeNodes(o HandmadeOptions) (nodes []*handmadeNode) {
	add := func(name string, number, vmid, address int) *handmadeNode {
		n := &handmadeNode{
			Name: name, Host: s.hosts[(number-1)%len(s.hosts)], VMID: vmid, MAC: fmt.Sprintf("bc:24:11:5a:%02x:%02x", vmid>>8, vmid&255),
			Address: netip.PrefixFrom(s.Addr(address), s.Subnet.Bits()), VIP: s.Addr(loadBalancer - 1), Gateway: s.Addr(webAddress),
		}
		nodes = append(nodes, n)
		return n
	}
	for i := 1; i <= cmp.Or(o.ControlPlanes, 3); i++ {
		add(fmt.Sprintf("talos-cp-%02d", i), i, 800+i, 70+i).ControlPlane = true
	}
	workers := cmp.Or(o.Workers, 2)
	for i := 1; i <= workers; i++ {
		add(fmt.Sprintf("talos-worker-%d", i), i, 810+i, 80+i)
	}
	add("talos-store", workers+1, 830, 91).DataDisk = true
	return nodes
}

func (s *Sandbox) createHandmade(ctx context.Context, n *handmadeNode) error {
	platform, extensions := "metal", "siderolabs/iscsi-tools"
	vm := url.Values{
		"vmid": {strconv.Itoa(n.VMID)}, "name": {n.Name}, "ostype": {"l26"}, "net0": {"virtio=" + n.MAC + ",bridge=vmbr0"},
		"description": {"Managed by Terraform."}, "tags": {"talos;terraform"}, "onboot": {"1"},
		"cpu": {"host"}, "sockets": {"2"}, "cores": {"2"}, "memory": {"8192"}, "agent": {"0"}, "balloon": {"0"}, "numa": {"0"}, "hotplug": {"network,disk,usb"},
		"scsihw": {"virtio-scsi-pci"}, "scsi0": {"local-lvm:40,discard=on,replicate=0,ssd=1"}, "boot": {"order=scsi0;ide2"},
	}
	drive := "ide2"
	if n.ControlPlane {
		platform, extensions, drive = "nocloud", extensions+", siderolabs/qemu-guest-agent", "ide3"
		for key, value := range map[string]string{
			"cpu": "cputype=x86-64-v2-AES", "sockets": "1", "memory": "4096", "agent": "enabled=1,fstrim_cloned_disks=0,type=virtio", "acpi": "1", "tablet": "1",
			"scsihw": "virtio-scsi-single", "scsi0": "local-lvm:20,aio=io_uring,backup=1,cache=none,discard=on,iothread=1,replicate=1,ssd=0",
			"ide2": "local-lvm:cloudinit", "ipconfig0": fmt.Sprintf("gw=%s,ip=%s", n.Gateway, n.Address), "boot": "order=scsi0;ide3;net0",
		} {
			vm.Set(key, value)
		}
	}
	if n.DataDisk {
		vm.Set("scsi1", "local-lvm:100,discard=on")
	}
	var schematic struct{ ID string }
	body := strings.NewReader("customization: {systemExtensions: {officialExtensions: [" + extensions + "]}}")
	if err := callJSON(ctx, http.DefaultClient, http.MethodPost, s.FactoryURL+"/schematics", nil, body, &schematic); err != nil {
		return err
	}
	n.Installer = fmt.Sprintf("%s/%s-installer/%s:%s", strings.TrimPrefix(s.FactoryURL, "http://"), platform, schematic.ID, TalosVersion)
	iso := n.Name + "-" + platform + "-amd64.iso"
	vm.Set(drive, "local:iso/"+iso+",media=cdrom")
	download := url.Values{"content": {"iso"}, "filename": {iso}, "url": {fmt.Sprintf("%s/image/%s/%s/%s-amd64.iso", s.FactoryURL, schematic.ID, TalosVersion, platform)}}
	if err := s.runTask(ctx, n.Host, "/storage/local/download-url", download); err != nil {
		return err
	}
	if err := s.runTask(ctx, n.Host, "/qemu", vm); err != nil {
		return err
	}
	return s.runTask(ctx, n.Host, fmt.Sprintf("/qemu/%d/status/start", n.VMID), nil)
}

func (s *Sandbox) installHandmade(ctx context.Context, dir string, n *handmadeNode) error {
	machine := s.Machine(n.VMID)
	await := func(phase talostest.Phase) error {
		return poll(ctx, fmt.Sprint(n.Name, " to be ", phase), func() (bool, error) {
			info := machine.Info()
			if info.Problem != "" {
				return false, errors.New(info.Problem)
			}
			return info.Phase == phase, nil
		})
	}
	if err := await(talostest.Maintenance); err != nil {
		return err
	}
	var patch strings.Builder
	if err := manifests.ExecuteTemplate(&patch, "handmade-node.yaml", n); err != nil {
		return err
	}
	role := "worker.yaml"
	if n.ControlPlane {
		role = "controlplane.yaml"
	}
	// Its console would show the address.
	address := machine.Info().Addresses[0].Addr().String()
	if err := talosctl(ctx, dir, "apply-config", "--insecure", "--nodes", address, "--file", role, "--config-patch", patch.String()); err != nil {
		return err
	}
	return await(talostest.Running)
}

func talosctl(ctx context.Context, dir string, args ...string) error {
	program, err := tools.Program("talosctl")
	if err = cmp.Or(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TALOSCONFIG=" + filepath.Join(dir, "talosconfig")}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("talosctl %s: %w: %s", args[0], err, out)
	}
	return nil
}

// runTask posts a form to a host's API, and waits for the task that this starts.
func (s *Sandbox) runTask(ctx context.Context, host, path string, form url.Values) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.Proxmox.CA())
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}
	defer client.CloseIdleConnections()
	base := strings.TrimSuffix(s.Endpoint, "/api2/json") + "/api2/json/nodes/" + host
	header := http.Header{"Authorization": {"PVEAPIToken=" + s.Proxmox.RootToken()}, "Content-Type": {"application/x-www-form-urlencoded"}}
	var started struct{ Data string }
	if err := callJSON(ctx, client, http.MethodPost, base+path, header, strings.NewReader(form.Encode()), &started); err != nil {
		return err
	}
	return poll(ctx, path, func() (bool, error) {
		var task struct {
			Data struct{ Status, ExitStatus string }
		}
		err := callJSON(ctx, client, http.MethodGet, base+"/tasks/"+url.PathEscape(started.Data)+"/status", header, nil, &task)
		if task.Data.Status == "stopped" && task.Data.ExitStatus != "OK" {
			err = errors.New(task.Data.ExitStatus)
		}
		return task.Data.ExitStatus == "OK", err
	})
}

func callJSON(ctx context.Context, client *http.Client, method, address string, header http.Header, body io.Reader, reply any) error {
	request, err := http.NewRequestWithContext(ctx, method, address, body)
	if err != nil {
		return err
	}
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		text, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s %s", method, request.URL.Path, response.Status, text)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

func (c *Cluster) handmadeReady(ctx context.Context, nodes []*handmadeNode) (bool, error) {
	for _, n := range nodes {
		node, err := c.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		starting := func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") }
		if slices.ContainsFunc(node.Spec.Taints, starting) || node.Labels[corev1.LabelTopologyZone] == "" || n.ControlPlane && !c.Sandbox.Machine(n.VMID).Info().EtcdHealthy {
			return false, nil
		}
		if n.ControlPlane {
			continue
		}
		if driver, err := c.Client.StorageV1().CSINodes().Get(ctx, n.Name, metav1.GetOptions{}); err != nil || len(driver.Spec.Drivers) == 0 {
			return false, err
		}
	}
	return true, nil
}
