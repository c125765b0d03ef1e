package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// What a snapshot remembers of its PersistentVolume, so that one like it can be
// made when that is gone. The keys are stored on the host, where room is short.
const (
	keyClass        = "class"
	keyMode         = "mode"
	keyFSType       = "fs"
	keyStageSecret  = "stage"
	keyExpandSecret = "expand"
	keyAccess       = "access"
)

// keyStaged marks a [Staged] snapshot, and tells what it is a copy of.
const keyStaged = "staged"

// keyRolledBack marks the undo copy that an abort makes of a volume which no pod
// was ever given.
const keyRolledBack = "rolledback"

// rolledBack reports whether an undo copy, among those of its volume, comes from
// a restore that never took effect.
func rolledBack(undo storage.Snapshot, among []storage.Snapshot) bool {
	return undo.Kind == storage.Undo && slices.ContainsFunc(among, func(other storage.Snapshot) bool {
		return other.Set == undo.Set && other.Extra[keyRolledBack] != ""
	})
}

func (v *volume) origin(clusterID, set string, consistency Consistency) storage.Origin {
	namespace, claim := split(v.key)
	return storage.Origin{Cluster: clusterID, Namespace: namespace, Claim: claim, Set: set, Consistency: string(consistency), Extra: v.remembered()}
}

func (v *volume) remembered() map[string]string {
	if v.gone() {
		return nil
	}
	spec := v.pv.Spec
	extra := map[string]string{
		keyClass:        spec.StorageClassName,
		keyFSType:       spec.CSI.FSType,
		keyStageSecret:  secretKey(spec.CSI.NodeStageSecretRef),
		keyExpandSecret: secretKey(spec.CSI.NodeExpandSecretRef),
	}
	if spec.VolumeMode != nil && *spec.VolumeMode != corev1.PersistentVolumeFilesystem {
		extra[keyMode] = string(*spec.VolumeMode)
	}
	if len(spec.AccessModes) == 1 && spec.AccessModes[0] != corev1.ReadWriteOnce {
		extra[keyAccess] = string(spec.AccessModes[0])
	}
	maps.DeleteFunc(extra, func(_, value string) bool { return value == "" })
	if v.claim != nil {
		maps.Copy(extra, shorten(describeClaim(v.claim)))
		if has := v.claim.Status.Capacity.Storage(); has.Cmp(*spec.Capacity.Storage()) < 0 && !has.IsZero() {
			extra[keyFilesystemSize] = strconv.FormatInt(has.Value(), 10)
		}
	}
	return extra
}

// provisionedBy is the annotation without which the driver would never delete a disk.
const provisionedBy = "pv.kubernetes.io/provisioned-by"

// volumeLike returns a PersistentVolume like the one that the snapshot was
// taken of. It lacks a name, a size, a place and a claim.
func (s *survey) volumeLike(ctx context.Context, source located) (*corev1.PersistentVolume, error) {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{provisionedBy: csi.DriverName}}}
	if source.pv != nil {
		pv.Spec = *source.pv.Spec.DeepCopy()
		pv.Spec.VolumeAttributesClassName, pv.Spec.ClaimRef = nil, nil
		if policy := source.pv.Annotations[topology.AnnotationReclaimPolicy]; policy != "" {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimPolicy(policy)
		}
		// These have the driver enlarge a disk that it had copied itself.
		delete(pv.Spec.CSI.VolumeAttributes, "resizeRequired")
		delete(pv.Spec.CSI.VolumeAttributes, "resizeSizeBytes")
		return pv, nil
	}

	remembered := source.stored.Extra
	pv.Spec = corev1.PersistentVolumeSpec{
		StorageClassName:              remembered[keyClass],
		AccessModes:                   []corev1.PersistentVolumeAccessMode{cmp.Or(corev1.PersistentVolumeAccessMode(remembered[keyAccess]), corev1.ReadWriteOnce)},
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			Driver:              csi.DriverName,
			FSType:              remembered[keyFSType],
			NodeStageSecretRef:  secretRef(remembered[keyStageSecret]),
			NodeExpandSecretRef: secretRef(remembered[keyExpandSecret]),
			VolumeAttributes:    map[string]string{},
		}},
	}
	if mode := remembered[keyMode]; mode != "" {
		pv.Spec.VolumeMode = new(corev1.PersistentVolumeMode(mode))
	}
	class, err := s.storageClass(ctx, pv.Spec.StorageClassName)
	if class != nil {
		setClass(pv, class)
	}
	return pv, err
}

// storageClass returns nil if the driver has none of that name.
func (s *survey) storageClass(ctx context.Context, name string) (*storagev1.StorageClass, error) {
	classes, err := s.storageClasses(ctx)
	if i := slices.IndexFunc(classes, func(class storagev1.StorageClass) bool { return class.Name == name }); i >= 0 {
		return &classes[i], nil
	}
	return nil, err
}

// setClass gives a volume the settings of a class. Its filesystem and its encryption are in its bytes, and stay.
func setClass(pv *corev1.PersistentVolume, class *storagev1.StorageClass) {
	pv.Spec.StorageClassName, pv.Spec.CSI.VolumeAttributes = class.Name, maps.Clone(class.Parameters)
	maps.DeleteFunc(pv.Spec.CSI.VolumeAttributes, func(name, _ string) bool { return strings.HasPrefix(name, "csi.storage.k8s.io/") })
	if cmp.Or(class.Parameters[csi.ParamFSType], defaultFSType) == cmp.Or(pv.Spec.CSI.FSType, defaultFSType) {
		pv.Spec.MountOptions = class.MountOptions
	}
	if class.ReclaimPolicy != nil {
		pv.Spec.PersistentVolumeReclaimPolicy = *class.ReclaimPolicy
	}
}

const defaultFSType = "ext4"

// layout says how a volume's bytes are used. Those of one layout cannot be mounted as another.
func layout(pv *corev1.PersistentVolume) string {
	text := cmp.Or(pv.Spec.CSI.FSType, defaultFSType)
	if pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		text = "a block device"
	}
	if pv.Spec.CSI.NodeStageSecretRef != nil {
		text += " under LUKS"
	}
	return text
}

// affinity keeps pods to the hosts that have the pool.
func (s *survey) affinity(p *store) *corev1.VolumeNodeAffinity {
	zones := []string{p.zone}
	if p.zone == "" {
		zones = slices.Clone(p.sharedBy)
	}
	terms := []corev1.NodeSelectorRequirement{{Key: csi.LabelRegion, Operator: corev1.NodeSelectorOpIn, Values: []string{s.region}}}
	if len(zones) > 0 {
		terms = append(terms, corev1.NodeSelectorRequirement{Key: csi.LabelZone, Operator: corev1.NodeSelectorOpIn, Values: zones})
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: terms}}}}
}

func secretKey(ref *corev1.SecretReference) string {
	if ref == nil {
		return ""
	}
	return key(ref.Namespace, ref.Name)
}

func secretRef(key string) *corev1.SecretReference {
	if key == "" {
		return nil
	}
	namespace, name := split(key)
	return &corev1.SecretReference{Namespace: namespace, Name: name}
}
