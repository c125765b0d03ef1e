package csi

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
)

// ErrOtherDriver is returned for a PersistentVolume that is not this driver's.
var ErrOtherDriver = errors.New("not a volume of " + DriverName)

// Handle says where a volume is. It is the volumeHandle of a PersistentVolume,
// in one of these forms:
//
//	lab/pve1/local-lvm/vm-9999-pvc-1         block storage on one host
//	lab/pve1/local/9999/vm-9999-pvc-1.raw    file storage on one host
//	lab//ceph/vm-9999-pvc-1                  shared storage, block or file
//	lab//tank/vm-10000-pvc-1                 replicated ZFS
type Handle struct {
	// Region names the Proxmox cluster.
	Region string `json:"region"`
	// Zone is the Proxmox host, or empty if several hosts have the volume.
	Zone    string `json:"zone,omitempty"`
	Storage string `json:"storage"`
	// Disk is the name within the storage. On file storage it has a directory.
	Disk string `json:"disk"`
}

// ParseHandle reads a volume handle. It refuses one whose disk would lie
// outside its storage.
func ParseHandle(s string) (Handle, error) {
	parts := strings.SplitN(s, "/", 4)
	if len(parts) != 4 {
		return Handle{}, fmt.Errorf("volume handle %q: want region/zone/storage/disk", s)
	}
	return Handle{Region: parts[0], Zone: parts[1], Storage: parts[2], Disk: parts[3]}.checked()
}

// HandleOf returns the handle of pv, or [ErrOtherDriver].
func HandleOf(pv *corev1.PersistentVolume) (Handle, error) {
	if pv.Spec.CSI == nil || pv.Spec.CSI.Driver != DriverName {
		return Handle{}, fmt.Errorf("PersistentVolume %s is %w", pv.Name, ErrOtherDriver)
	}
	h, err := ParseHandle(pv.Spec.CSI.VolumeHandle)
	if err != nil {
		return Handle{}, fmt.Errorf("PersistentVolume %s: %w", pv.Name, err)
	}
	return h, nil
}

func (h Handle) checked() (Handle, error) {
	var problem string
	switch {
	case h.Region == "":
		problem = "it has no region"
	case h.Storage == "":
		problem = "it has no storage"
	case h.Disk == "":
		problem = "it has no disk"
	case strings.Contains(h.Region+h.Zone, "/") || strings.ContainsAny(h.Storage, "/:"):
		problem = "its region, zone or storage holds a separator"
	case strings.ContainsFunc(h.String(), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		problem = "it holds a space or a control character"
	case slices.ContainsFunc(strings.Split(h.Disk, "/"), func(s string) bool { return s == "" || s == "." || s == ".." }):
		problem = "its disk is not a plain path within the storage"
	default:
		return h, nil
	}
	return Handle{}, fmt.Errorf("volume handle %q: %s", h.String(), problem)
}

// String returns the handle as a PersistentVolume holds it.
func (h Handle) String() string {
	return h.Region + "/" + h.Zone + "/" + h.Storage + "/" + h.Disk
}

// VolumeID returns the name that Proxmox uses, "storage:disk".
func (h Handle) VolumeID() string { return h.Storage + ":" + h.Disk }

// Shared reports whether the volume is on shared or replicated storage.
func (h Handle) Shared() bool { return h.Zone == "" }

// Format returns the format of a file, such as "raw" or "qcow2", and "" for a
// block device.
func (h Handle) Format() string {
	if !strings.Contains(h.Disk, "/") {
		return ""
	}
	return strings.TrimPrefix(path.Ext(h.Disk), ".")
}

var diskName = regexp.MustCompile(`^vm-([1-9][0-9]{2,8})-(.+)$`)

// Owner returns the VMID in the disk's name, or 0 if there is none.
func (h Handle) Owner() int {
	owner, _ := h.nameParts()
	return owner
}

// PVName returns the name of the PersistentVolume that the driver made the
// disk for, or "" if the disk is not named as the driver names them.
func (h Handle) PVName() string {
	_, name := h.nameParts()
	return BeforeMoves(name)
}

var moveSuffixes = regexp.MustCompile(`(-(before-)?move-[a-z2-7]{6})+$`)

// BeforeMoves returns the name of a PersistentVolume without what kubepve's moves have added:
// "-move-ID" to name its new disk, and "-before-move-ID" for a volume that keeps the old one.
func BeforeMoves(name string) string { return moveSuffixes.ReplaceAllString(name, "") }

func (h Handle) nameParts() (owner int, pvName string) {
	name := path.Base(h.Disk)
	if format := h.Format(); format != "" {
		name = strings.TrimSuffix(name, "."+format)
	}
	m := diskName.FindStringSubmatch(name)
	if m == nil {
		return 0, ""
	}
	owner, _ = strconv.Atoi(m[1]) // at most nine digits
	return owner, m[2]
}

// ForPV returns the handle that the driver would give the named
// PersistentVolume, in the same place and format, if owner is its owner VMID.
func (h Handle) ForPV(name string, owner int) Handle {
	disk := fmt.Sprintf("vm-%d-%s", owner, name)
	if format := h.Format(); format != "" {
		disk = fmt.Sprintf("%d/%s.%s", owner, disk, format)
	}
	h.Disk = disk
	return h
}

// Zones returns the hosts on which pv may be used, sorted, or nil for any host.
func Zones(pv *corev1.PersistentVolume) []string {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nil
	}
	var zones []string
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		i := slices.IndexFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool {
			return (e.Key == LabelZone || e.Key == LabelZoneOverride) && e.Operator == corev1.NodeSelectorOpIn
		})
		if i < 0 {
			return nil // terms are alternatives, and this one takes every zone
		}
		zones = append(zones, term.MatchExpressions[i].Values...)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}
