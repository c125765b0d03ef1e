package csi

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// mountReader reads the files that a container gets from Secrets and ConfigMaps.
type mountReader struct {
	kube      kubernetes.Interface
	namespace string
	volumes   []corev1.Volume
	mounts    []corev1.VolumeMount
}

type mountedFile struct {
	path string
	data []byte
	// secret and key are set for a file that comes from a Secret.
	secret, key string
}

func (r mountReader) file(ctx context.Context, name string) (mountedFile, error) {
	files, err := r.under(ctx, name)
	if err != nil {
		return mountedFile{}, err
	}
	for _, f := range files {
		if f.path == path.Clean(name) {
			return f, nil
		}
	}
	return mountedFile{}, fmt.Errorf("%s does not come from a Secret or ConfigMap that exists", name)
}

// under returns the files at or below a path. It reads no other mount.
func (r mountReader) under(ctx context.Context, root string) ([]mountedFile, error) {
	var found []mountedFile
	for _, mount := range r.mounts {
		if !within(mount.MountPath, root) && !within(root, mount.MountPath) {
			continue
		}
		for _, source := range r.sources(mount.Name) {
			files, err := r.read(ctx, source)
			if err != nil {
				return nil, err
			}
			for _, f := range files {
				if mount.SubPath != "" && !within(f.path, mount.SubPath) {
					continue
				}
				f.path = path.Join(mount.MountPath, strings.TrimPrefix(f.path, mount.SubPath))
				if within(f.path, root) {
					found = append(found, f)
				}
			}
		}
	}
	return found, nil
}

func within(name, dir string) bool {
	return strings.HasPrefix(path.Clean(name)+"/", strings.TrimSuffix(path.Clean(dir), "/")+"/")
}

// fileSource is a Secret or a ConfigMap, and the keys that are taken from it.
type fileSource struct {
	secret, configMap string
	items             []corev1.KeyToPath
}

func (r mountReader) sources(volume string) []fileSource {
	var sources []fileSource
	for _, v := range r.volumes {
		switch {
		case v.Name != volume:
		case v.Secret != nil:
			sources = append(sources, fileSource{secret: v.Secret.SecretName, items: v.Secret.Items})
		case v.ConfigMap != nil:
			sources = append(sources, fileSource{configMap: v.ConfigMap.Name, items: v.ConfigMap.Items})
		case v.Projected != nil:
			for _, p := range v.Projected.Sources {
				if p.Secret != nil {
					sources = append(sources, fileSource{secret: p.Secret.Name, items: p.Secret.Items})
				}
				if p.ConfigMap != nil {
					sources = append(sources, fileSource{configMap: p.ConfigMap.Name, items: p.ConfigMap.Items})
				}
			}
		}
	}
	return sources
}

// read returns a source's files, with paths relative to their volume.
func (r mountReader) read(ctx context.Context, source fileSource) ([]mountedFile, error) {
	data, err := r.data(ctx, source)
	if apierrors.IsNotFound(err) {
		return nil, nil // it may be optional; whoever needs a file says that it is missing
	}
	if err != nil {
		return nil, err
	}
	items := source.items
	if len(items) == 0 {
		for _, key := range slices.Sorted(maps.Keys(data)) {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	var files []mountedFile
	for _, item := range items {
		if content, ok := data[item.Key]; ok {
			file := mountedFile{path: item.Path, data: content}
			if source.secret != "" {
				file.secret, file.key = source.secret, item.Key
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func (r mountReader) data(ctx context.Context, source fileSource) (map[string][]byte, error) {
	if source.secret != "" {
		secret, err := r.kube.CoreV1().Secrets(r.namespace).Get(ctx, source.secret, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return secret.Data, nil
	}
	configMap, err := r.kube.CoreV1().ConfigMaps(r.namespace).Get(ctx, source.configMap, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, text := range configMap.Data {
		data[key] = []byte(text)
	}
	return data, nil
}
