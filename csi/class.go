package csi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Parameters of a StorageClass that callers have reason to read.
const (
	ParamStorage               = "storage"
	ParamFSType                = "csi.storage.k8s.io/fstype"
	ParamStageSecretName       = "csi.storage.k8s.io/node-stage-secret-name"
	ParamStageSecretNamespace  = "csi.storage.k8s.io/node-stage-secret-namespace"
	ParamExpandSecretName      = "csi.storage.k8s.io/node-expand-secret-name"
	ParamExpandSecretNamespace = "csi.storage.k8s.io/node-expand-secret-namespace"
)

const (
	annotationDefault    = "storageclass.kubernetes.io/is-default-class"
	annotationAutoResize = "resize.topolvm.io/enabled"
)

// StorageClass is a class of the driver. Name and Storage are required; a zero
// field leaves the default. Its volumes can always be expanded.
type StorageClass struct {
	Name string
	// Storage is the Proxmox storage that holds the volumes.
	Storage string
	// Default gives this class to claims that name none.
	Default bool
	// ReclaimPolicy is Delete by default.
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy
	// BindingMode is WaitForFirstConsumer by default, so that a volume is made
	// on the host of its pod.
	BindingMode storagev1.VolumeBindingMode
	// Zones limits new volumes to these hosts.
	Zones []string

	// FSType is ext4, the default, or xfs.
	FSType string
	// BlockSize and InodeSize are given to mkfs, in bytes.
	BlockSize, InodeSize int
	MountOptions         []string
	// Passphrase encrypts the volumes with LUKS.
	Passphrase *SecretRef

	// Format is raw, the default, or qcow2. Only file storage has a choice.
	Format string
	// Cache is none, directsync, writethrough or writeback.
	Cache string
	// AIO is native, threads or io_uring.
	AIO string
	// SSD presents the disk as an SSD, and passes discards on.
	SSD bool
	// Backup includes the volumes in Proxmox's backups of the VM.
	Backup bool
	// IOThread is on by default.
	IOThread *bool
	// DiskIOPS and DiskMBps limit reads, and also writes.
	DiskIOPS, DiskMBps int
	// Replicate copies ZFS volumes to other hosts.
	Replicate *Replication

	// AutoResize opts the class into pvc-autoresizer.
	AutoResize          bool
	Labels, Annotations map[string]string
}

// Replication is how ZFS volumes are copied between hosts.
type Replication struct {
	// Zones are all the hosts that have a copy, two at least.
	Zones []string
	// Schedule is a Proxmox calendar event. The driver's default is "*/15".
	Schedule string
}

// Object returns the class as Kubernetes takes it, or all that is wrong with it.
func (c StorageClass) Object() (*storagev1.StorageClass, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	class := &storagev1.StorageClass{
		TypeMeta:             metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass"},
		ObjectMeta:           metav1.ObjectMeta{Name: c.Name, Labels: maps.Clone(c.Labels), Annotations: maps.Clone(c.Annotations)},
		Provisioner:          DriverName,
		Parameters:           c.parameters(),
		ReclaimPolicy:        new(cmp.Or(c.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)),
		VolumeBindingMode:    new(cmp.Or(c.BindingMode, storagev1.VolumeBindingWaitForFirstConsumer)),
		AllowVolumeExpansion: new(true),
		MountOptions:         slices.Clone(c.MountOptions),
	}
	if c.Default {
		metav1.SetMetaDataAnnotation(&class.ObjectMeta, annotationDefault, "true")
	}
	if c.AutoResize {
		metav1.SetMetaDataAnnotation(&class.ObjectMeta, annotationAutoResize, "true")
	}
	zones := c.Zones
	if len(zones) == 0 && c.Replicate != nil {
		// A volume made on any other host could never be used there.
		zones = c.Replicate.Zones
	}
	if len(zones) > 0 {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: LabelZone, Values: slices.Clone(zones)}},
		}}
	}
	return class, nil
}

func (c StorageClass) parameters() map[string]string {
	p := map[string]string{ParamStorage: c.Storage, ParamFSType: cmp.Or(c.FSType, "ext4")}
	setIf(p, "storageFormat", c.Format)
	setIf(p, "cache", c.Cache)
	setIf(p, "aio", c.AIO)
	setIf(p, "diskIOPS", itoa(c.DiskIOPS))
	setIf(p, "diskMBps", itoa(c.DiskMBps))
	setIf(p, "blockSize", itoa(c.BlockSize))
	setIf(p, "inodeSize", itoa(c.InodeSize))
	if c.SSD {
		p["ssd"] = "true"
	}
	if c.Backup {
		p["backup"] = "true"
	}
	if c.IOThread != nil {
		p["iothread"] = strconv.FormatBool(*c.IOThread)
	}
	if r := c.Replicate; r != nil {
		p["replicate"], p["replicateZones"] = "true", strings.Join(r.Zones, ",")
		setIf(p, "replicateSchedule", r.Schedule)
	}
	if s := c.Passphrase; s != nil {
		p[ParamStageSecretName], p[ParamStageSecretNamespace] = s.Name, s.Namespace
		p[ParamExpandSecretName], p[ParamExpandSecretNamespace] = s.Name, s.Namespace
	}
	return p
}

var storageName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9._-]*[a-zA-Z0-9]$`)

func (c StorageClass) validate() error {
	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf("storage class %q: %s", c.Name, fmt.Sprintf(format, args...)))
		}
	}
	oneOf := func(field, value string, allowed ...string) {
		check(value == "" || slices.Contains(allowed, value), "%s is %q; use one of %s", field, value, strings.Join(allowed, ", "))
	}
	check(len(validation.IsDNS1123Subdomain(c.Name)) == 0, "the name must be lower-case letters, digits, '-' and '.'")
	check(storageName.MatchString(c.Storage), "%q is not the name of a Proxmox storage", c.Storage)
	oneOf("the reclaim policy", string(c.ReclaimPolicy), "Delete", "Retain")
	oneOf("the binding mode", string(c.BindingMode), "WaitForFirstConsumer", "Immediate")
	oneOf("the filesystem", c.FSType, "ext4", "xfs")
	oneOf("the format", c.Format, "raw", "qcow2")
	oneOf("the cache mode", c.Cache, "none", "directsync", "writethrough", "writeback")
	oneOf("the AIO mode", c.AIO, "native", "threads", "io_uring")
	check(c.AIO != "native" || (c.Cache != "writethrough" && c.Cache != "writeback"), "native AIO needs the cache mode none or directsync")
	check(min(c.DiskIOPS, c.DiskMBps, c.BlockSize, c.InodeSize) >= 0, "limits and sizes cannot be negative")
	if s := c.Passphrase; s != nil {
		check(s.Name != "" && s.Namespace != "", "encryption needs the name and the namespace of the passphrase's Secret")
	}
	if r := c.Replicate; r != nil {
		check(len(r.Zones) >= 2, "replication needs two hosts at least")
		for _, zone := range c.Zones {
			check(slices.Contains(r.Zones, zone), "host %s may get volumes but is not among those that they are replicated to", zone)
		}
	}
	return errors.Join(problems...)
}
