package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// The CD-ROM drives. These two IDE slots exist on both i440fx and q35.
const (
	cidataSlot = "ide0"
	imageSlot  = "ide2"
	emptyDrive = "none,media=cdrom"
)

func diskSlot(i int) string { return "virtio" + strconv.Itoa(i) }

// vmSettings returns the options that kubepve keeps as the file says.
func (c *Cluster) vmSettings(want *spec.Node) proxmox.VMOptions {
	settings := proxmox.VMSpec{
		Name:           want.Name,
		Tags:           append(slices.Clone(want.Tags), c.tag()),
		Cores:          want.CPU,
		Sockets:        1,
		CPUType:        want.CPUType,
		Memory:         want.Memory,
		OSType:         "l26",
		SCSIController: want.SCSIController,
		Agent:          true,
		// The Talos ISO halts a machine that is installed already.
		// Proxmox adds a CD-ROM drive to the order when it is filled, so cidata is named too.
		BootOrder: []string{diskSlot(0), imageSlot, cidataSlot},
		Extra:     proxmox.VMOptions{"onboot": flag(want.OnBoot)},
	}
	maps.Copy(settings.Extra, want.VMOptions)
	for i, disk := range want.Disks {
		properties := proxmox.Properties{"backup": flag(disk.Backup), "format": disk.Format}
		maps.Copy(properties, disk.Options)
		settings.Disks = append(settings.Disks, proxmox.Disk{Slot: diskSlot(i), Storage: disk.Storage, Size: disk.Size, Properties: properties})
	}
	for i, nic := range want.NICs {
		settings.NICs = append(settings.NICs, proxmox.NIC{
			Slot: "net" + strconv.Itoa(i), MAC: nic.MAC, Bridge: nic.Bridge, VLAN: nic.VLAN, MTU: nic.MTU, Properties: nic.Options,
		})
	}
	return settings.Options()
}

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

func (c *clients) newMarker(want *spec.Node, vmid int, uuid string) marker.Marker {
	return marker.Marker{
		ClusterID: c.clusterID, Cluster: c.file.Name, Region: c.file.Proxmox.Region,
		Pool: want.Pool, Index: want.Index, VMID: vmid, UUID: uuid, Stage: marker.New,
		Node: want.Name, ControlPlane: want.Role == spec.ControlPlane, BootStorage: want.Disks[0].Storage,
		Settings: digests(c.vmSettings(want)), Endpoint: c.file.Kubernetes.Endpoint.URL(), Addresses: c.claimedAddresses(want),
	}
}

// claimedAddresses lists the addresses that the file gives a node.
func (c *Cluster) claimedAddresses(want *spec.Node) (addresses []string) {
	for _, nic := range want.NICs {
		for _, prefix := range nic.Addresses {
			addresses = append(addresses, prefix.Addr().String())
		}
	}
	if vip, err := netip.ParseAddr(c.file.Kubernetes.Endpoint.VIP); err == nil && want.Role == spec.ControlPlane {
		addresses = append(addresses, vip.String())
	}
	return addresses
}

func digests(settings proxmox.VMOptions) map[string]string {
	short := map[string]string{}
	for key, value := range settings {
		short[key] = digest([]byte(value))[:6]
	}
	return short
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// machineConfig returns a node's config. A version left empty is the file's.
func (c *clients) machineConfig(n *node, versions talos.KubernetesVersions) (talos.Config, error) {
	manifests, err := c.manifests()
	if err != nil {
		return talos.Config{}, err
	}
	return nodeconfig.Config(c.file, *n.want, nodeconfig.Inputs{
		Secrets: c.secrets, Host: n.host, Lookup: c.opts.Lookup,
		Addons: c.addons.Machine, Manifests: manifests, Kubernetes: versions,
	})
}

func (c *Cluster) inlineAddons(ctx context.Context) ([]talos.Manifest, error) {
	rendered, err := c.charts.Inline(ctx, c.addons, c.file.Kubernetes.Version.String())
	manifests := make([]talos.Manifest, len(rendered))
	for i, manifest := range rendered {
		manifests[i] = talos.Manifest(manifest)
	}
	return manifests, err
}

func (c *Cluster) marks(n *node) kube.Marks {
	want := n.want.OnHost(n.host)
	// The cloud controller sets these only once, and a VM can be migrated.
	marks := kube.Marks{Labels: map[string]string{csi.LabelRegion: c.file.Proxmox.Region, csi.LabelZone: n.host}}
	maps.Copy(marks.Labels, c.addons.Machine.NodeLabels)
	maps.Copy(marks.Labels, want.Labels)
	for _, taint := range want.Taints {
		marks.Taints = append(marks.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	return marks
}
