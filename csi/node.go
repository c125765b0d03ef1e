package csi

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// What the driver reads from a Node.
const (
	// LabelRegion names the Proxmox cluster, as in the driver's config.
	LabelRegion = corev1.LabelTopologyRegion
	// LabelZone names the Proxmox host.
	LabelZone = corev1.LabelTopologyZone
	// LabelRegionOverride wins over LabelRegion.
	LabelRegionOverride = "topology.proxmox.sinextra.dev/region"
	// LabelZoneOverride wins over LabelZone.
	LabelZoneOverride = "topology.proxmox.sinextra.dev/node"
	// LabelAttachmentLimit is read once, when the node plugin starts.
	LabelAttachmentLimit = DriverName + "/max-volume-attachments"
	// AnnotationVMID names the VM of a Node that has no Proxmox provider ID.
	AnnotationVMID = "proxmox.sinextra.dev/instance-id"
)

// DefaultAttachmentLimit is how many volumes a node without a limit takes.
const DefaultAttachmentLimit = 24

// NodeLabels is what a Node must carry before the driver starts on it.
type NodeLabels struct {
	Region, Zone string
	// AttachmentLimit is at most [LastSlot]. Zero leaves the driver's default.
	AttachmentLimit int
}

// Map returns the labels that are set.
func (l NodeLabels) Map() map[string]string {
	labels := map[string]string{}
	setIf(labels, LabelRegion, l.Region)
	setIf(labels, LabelZone, l.Zone)
	setIf(labels, LabelAttachmentLimit, itoa(l.AttachmentLimit))
	return labels
}

// NodeTopology returns the region and zone that the driver takes from a Node's
// labels.
func NodeTopology(labels map[string]string) (region, zone string) {
	return cmp.Or(labels[LabelRegionOverride], labels[LabelRegion]), cmp.Or(labels[LabelZoneOverride], labels[LabelZone])
}

// NodeAttachmentLimit returns the limit that the driver reports for a Node with
// these labels. The driver accepts 30, which is one more than it has slots for,
// and 0, which Kubernetes takes as no limit.
func NodeAttachmentLimit(labels map[string]string) int {
	n, err := strconv.Atoi(labels[LabelAttachmentLimit])
	if err != nil || n < 0 || n > LastSlot+1 {
		return DefaultAttachmentLimit
	}
	return n
}

const providerScheme = "proxmox://"

// ProviderID returns the spec.providerID of the Node that runs in a VM.
func ProviderID(region string, vmid int) string {
	return providerScheme + region + "/" + strconv.Itoa(vmid)
}

// ParseProviderID is the inverse of [ProviderID].
func ParseProviderID(id string) (region string, vmid int, err error) {
	rest, ours := strings.CutPrefix(id, providerScheme)
	region, number, _ := strings.Cut(rest, "/")
	vmid, err = strconv.Atoi(number)
	if !ours || err != nil || vmid <= 0 {
		return "", 0, fmt.Errorf("provider ID %q: want %sREGION/VMID", id, providerScheme)
	}
	return region, vmid, nil
}

// NodeVMID returns the VMID that a Node claims by its provider ID or, failing
// that, by [AnnotationVMID].
func NodeVMID(node *corev1.Node) (int, bool) {
	if _, vmid, err := ParseProviderID(node.Spec.ProviderID); err == nil {
		return vmid, true
	}
	if vmid, err := strconv.Atoi(node.Annotations[AnnotationVMID]); err == nil && vmid > 0 {
		return vmid, true
	}
	return 0, false
}

func setIf(m map[string]string, key, value string) {
	if value != "" {
		m[key] = value
	}
}

// itoa is empty for zero, which stands for "not set" throughout.
func itoa(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}
