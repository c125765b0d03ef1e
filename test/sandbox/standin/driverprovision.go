package standin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const annotationSelectedNode = "volume.kubernetes.io/selected-node"

// diskSize rounds a claim's request up to 512 MiB.
func diskSize(claim *corev1.PersistentVolumeClaim) int64 {
	const chunk = 512 << 20
	return (claim.Spec.Resources.Requests.Storage().Value() + chunk - 1) / chunk * chunk
}

// classToProvision returns nil unless the claim waits for this driver now.
func (d driver) classToProvision(claim *corev1.PersistentVolumeClaim) *storagev1.StorageClass {
	if claim.Annotations["volume.kubernetes.io/storage-provisioner"] != driverName || claim.Spec.StorageClassName == nil {
		return nil
	}
	class := d.caches.classes.get("", *claim.Spec.StorageClassName)
	if class == nil || *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer && claim.Annotations[annotationSelectedNode] == "" {
		return nil
	}
	return class
}

// location is the topology of the claim's node, or of any with the driver.
func (d driver) location(claim *corev1.PersistentVolumeClaim) (region, zone string, err error) {
	for _, csiNode := range d.caches.csiNodes.list() {
		node := d.caches.nodes.get("", csiNode.Name)
		if node != nil && len(csiNode.Spec.Drivers) > 0 && cmp.Or(claim.Annotations[annotationSelectedNode], node.Name) == node.Name {
			region, zone = topologyOf(node)
			return region, zone, nil
		}
	}
	return "", "", errors.New("error generating accessibility requirements: no topology key found on CSINode")
}

func (d driver) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	if claim.Spec.DataSource != nil || class.Parameters["replicate"] == "true" {
		return errors.New("the driver's stand-in neither copies nor replicates volumes")
	}
	region, zone, err := d.location(claim)
	if err != nil {
		return err
	}
	pv := newVolume(claim, class)
	k := disk{host: zone, storage: class.Parameters["storage"], name: fmt.Sprintf("vm-%d-%s", d.cloud.ownerVMID, pv.Name)}
	if k.api, err = d.cloud.region(region); err != nil {
		return err
	}
	storage, err := k.api.storage(ctx, k.storage)
	if err != nil {
		return err
	}
	if slices.Contains([]string{"dir", "nfs", "cifs", "cephfs", "btrfs"}, storage.PluginType) {
		k.name = fmt.Sprintf("%d/%s.%s", d.cloud.ownerVMID, k.name, cmp.Or(class.Parameters["storageFormat"], "raw"))
	}
	zones := []string{zone}
	if storage.Shared == 1 {
		var config struct{ Nodes string }
		if err := k.api.get(ctx, "/storage/"+k.storage, &config); err != nil {
			return err
		}
		zone, zones = "", strings.Split(config.Nodes, ",")
	}
	if err := k.create(ctx, d.cloud.ownerVMID, diskSize(claim)); err != nil {
		return err
	}
	pv.Spec.CSI.VolumeHandle = strings.Join([]string{region, zone, k.storage, k.name}, "/")
	pv.Spec.NodeAffinity = affinity(region, zones)
	if _, err := d.client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func (k disk) create(ctx context.Context, owner int, size int64) error {
	if exists, err := k.exists(ctx); err != nil || exists {
		return err
	}
	form := url.Values{"vmid": {strconv.Itoa(owner)}, "filename": {path.Base(k.name)}, "size": {strconv.FormatInt(size>>10, 10)}}
	if err := k.api.run(ctx, http.MethodPost, k.contentPath(), form); err != nil {
		return fmt.Errorf("failed to create vm disk: %w", err)
	}
	// The list is filtered silently, so this is where a missing right shows.
	if exists, err := k.exists(ctx); err != nil || !exists {
		return fmt.Errorf("failed to get volume size after creation: %w", cmp.Or(err, errors.New("not found")))
	}
	return nil
}

func newVolume(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) *corev1.PersistentVolume {
	name := "pvc-" + string(claim.UID)
	secret := func(use string) *corev1.SecretReference {
		prefix := "csi.storage.k8s.io/" + use + "-secret-"
		if class.Parameters[prefix+"name"] == "" {
			return nil
		}
		expand := strings.NewReplacer("${pv.name}", name, "${pvc.name}", claim.Name, "${pvc.namespace}", claim.Namespace).Replace
		return &corev1.SecretReference{Name: expand(class.Parameters[prefix+"name"]), Namespace: expand(class.Parameters[prefix+"namespace"])}
	}
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{annotationProvisionedBy: driverName}, Finalizers: []string{finalizerProvisioner},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(diskSize(claim), resource.BinarySI)},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			StorageClassName:              class.Name,
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			MountOptions:                  class.MountOptions,
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
		},
	}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{
		Driver:              driverName,
		VolumeAttributes:    volumeAttributes(class.Parameters),
		NodeStageSecretRef:  secret("node-stage"),
		NodeExpandSecretRef: secret("node-expand"),
	}
	if *claim.Spec.VolumeMode == corev1.PersistentVolumeFilesystem {
		pv.Spec.CSI.FSType = cmp.Or(class.Parameters["csi.storage.k8s.io/fstype"], "ext4")
	}
	return pv
}

// volumeAttributes keeps the parameters that the driver knows, with its
// defaults and its spelling of booleans.
func volumeAttributes(parameters map[string]string) map[string]string {
	attributes := map[string]string{"backup": "0", "iothread": "1", "replicate": "0"}
	for key, value := range parameters {
		switch key {
		case "storage", "storageFormat", "aio", "cache", "diskIOPS", "diskMBps", "blockSize", "inodeSize":
			attributes[key] = value
		case "backup", "iothread", "ssd":
			attributes[key] = "0"
			if on, _ := strconv.ParseBool(value); on {
				attributes[key] = "1"
			}
		}
	}
	return attributes
}

// affinity has one term for each zone. An empty zone means the whole region.
func affinity(region string, zones []string) *corev1.VolumeNodeAffinity {
	is := func(key, value string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	}
	selector := &corev1.NodeSelector{}
	for _, zone := range zones {
		term := []corev1.NodeSelectorRequirement{is(corev1.LabelTopologyRegion, region)}
		if zone != "" {
			term = append(term, is(corev1.LabelTopologyZone, zone))
		}
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: term})
	}
	return &corev1.VolumeNodeAffinity{Required: selector}
}

func (d driver) deleteDisk(ctx context.Context, pv *corev1.PersistentVolume) error {
	k, exists, err := d.locate(ctx, pv)
	if err != nil || !exists {
		return err
	}
	return k.api.run(ctx, http.MethodDelete, k.contentPath()+"/"+k.volumeID(), nil)
}
