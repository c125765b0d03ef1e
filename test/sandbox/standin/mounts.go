package standin

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// volumesOf returns the driver's volumes behind a pod's claims.
func (s *StandIns) volumesOf(pod *corev1.Pod) []*corev1.PersistentVolume {
	var volumes []*corev1.PersistentVolume
	for _, volume := range pod.Spec.Volumes {
		if pv := s.boundVolume(pod, volume); pv != nil && isOurs(pv) {
			volumes = append(volumes, pv)
		}
	}
	return volumes
}

// boundVolume returns nil unless volume is a claim that is bound.
func (s *StandIns) boundVolume(pod *corev1.Pod, volume corev1.Volume) *corev1.PersistentVolume {
	var name string
	switch {
	case volume.PersistentVolumeClaim != nil:
		name = volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		name = pod.Name + "-" + volume.Name
	}
	claim := s.caches.claims.get(pod.Namespace, name)
	if claim == nil {
		return nil
	}
	return s.caches.volumes.get("", claim.Spec.VolumeName)
}

// uniqueName is how a Node's status names a volume.
func uniqueName(pv *corev1.PersistentVolume) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + driverName + "^" + pv.Spec.CSI.VolumeHandle)
}

// mount reports whether all of a pod's volumes are there. Waiting for a disk
// to be attached is no error.
func (s *StandIns) mount(v *view, m Machine, pod *corev1.Pod) (bool, error) {
	for _, volume := range pod.Spec.Volumes {
		if _, err := s.volumeFiles(pod.Namespace, volume); err != nil {
			if volume.Secret != nil {
				s.issueTalosCredentials(v, pod.Namespace, volume.Secret.SecretName)
			}
			return false, fmt.Errorf("MountVolume.SetUp failed for volume %q: %w", volume.Name, err)
		}
		if (volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil) && s.boundVolume(pod, volume) == nil {
			return false, nil
		}
	}
	node := s.caches.nodes.get("", m.Name)
	for _, pv := range s.volumesOf(pod) {
		name := uniqueName(pv)
		// A kubelet announces a volume before it mounts it, so that it cannot
		// be detached in between.
		if node == nil || !slices.Contains(node.Status.VolumesInUse, name) ||
			!slices.ContainsFunc(node.Status.VolumesAttached, func(a corev1.AttachedVolume) bool { return a.Name == name }) {
			return false, nil
		}
		if err := s.stage(v, m, pv); err != nil {
			return false, fmt.Errorf("MountVolume.MountDevice failed for volume %q: %w", pv.Name, err)
		}
	}
	return true, nil
}

func (s *StandIns) stage(v *view, m Machine, pv *corev1.PersistentVolume) error {
	if v.on(m.Name, csiNodePlugin) == nil {
		return fmt.Errorf("driver name %s not found in the list of registered CSI drivers", driverName)
	}
	if ref := pv.Spec.CSI.NodeStageSecretRef; ref != nil && s.caches.secrets.get(ref.Namespace, ref.Name) == nil {
		return fmt.Errorf("failed to find the secret %s in the namespace %s", ref.Name, ref.Namespace)
	}
	if !m.VirtIOSCSI {
		return errors.New("the device is not found: the VM has no VirtIO SCSI controller")
	}
	return nil
}

// volumeFiles returns the files of a Secret or ConfigMap volume, by name.
func (s *StandIns) volumeFiles(namespace string, volume corev1.Volume) (map[string][]byte, error) {
	var (
		source   string
		data     map[string][]byte
		items    []corev1.KeyToPath
		optional *bool
	)
	switch {
	case volume.Secret != nil:
		source, items, optional = fmt.Sprintf("secret %q", volume.Secret.SecretName), volume.Secret.Items, volume.Secret.Optional
		if secret := s.caches.secrets.get(namespace, volume.Secret.SecretName); secret != nil {
			data = map[string][]byte{}
			maps.Copy(data, secret.Data)
		}
	case volume.ConfigMap != nil:
		source, items, optional = fmt.Sprintf("configmap %q", volume.ConfigMap.Name), volume.ConfigMap.Items, volume.ConfigMap.Optional
		if configMap := s.caches.configMaps.get(namespace, volume.ConfigMap.Name); configMap != nil {
			data = map[string][]byte{}
			for key, value := range configMap.Data {
				data[key] = []byte(value)
			}
		}
	default:
		return nil, nil
	}
	required := optional == nil || !*optional
	if data == nil && required {
		return nil, fmt.Errorf("%s not found", source)
	}
	if len(items) == 0 {
		return data, nil
	}
	files := map[string][]byte{}
	for _, item := range items {
		if value, ok := data[item.Key]; ok {
			files[item.Path] = value
		} else if required {
			return nil, fmt.Errorf("%s has no key %q", source, item.Key)
		}
	}
	return files, nil
}

// containerFiles returns what Secrets and ConfigMaps put in a container, by path.
func (s *StandIns) containerFiles(pod *corev1.Pod, c corev1.Container) map[string][]byte {
	files := map[string][]byte{}
	for _, volume := range pod.Spec.Volumes {
		content, _ := s.volumeFiles(pod.Namespace, volume) // mount has reported it
		for _, mount := range c.VolumeMounts {
			for name, data := range content {
				switch {
				case mount.Name != volume.Name:
				case mount.SubPath == "":
					files[path.Join(mount.MountPath, name)] = data
				case mount.SubPath == name:
					files[mount.MountPath] = data
				}
			}
		}
	}
	return files
}
