package extras

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
)

// While a node has no VM to hold them, its Extras are in a ConfigMap in kube-system.
const (
	prefix = "kubepve-replace-"
	key    = "extras.json"
	format = 1
)

type stored struct {
	Format int `json:"format"`
	Extras
}

// ConfigMap returns the name of a node's.
func ConfigMap(node string) string { return prefix + node }

// Save stores a node's Extras.
func Save(ctx context.Context, client kubernetes.Interface, node string, e Extras) error {
	data, err := json.Marshal(stored{format, e})
	if err != nil {
		return err
	}
	object := applycorev1.ConfigMap(ConfigMap(node), metav1.NamespaceSystem).WithData(map[string]string{key: string(data)})
	_, err = client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, object, metav1.ApplyOptions{FieldManager: "kubepve", Force: true})
	return err
}

// Load returns what Save stored, or no Extras.
func Load(ctx context.Context, client kubernetes.Interface, node string) (Extras, error) {
	object, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, ConfigMap(node), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Extras{}, nil
	}
	var s stored
	if err == nil {
		err = json.Unmarshal([]byte(object.Data[key]), &s)
	}
	if s.Format > format {
		err = fmt.Errorf("it has format %d, and this kubepve knows only up to %d: upgrade kubepve", s.Format, format)
	}
	if err != nil {
		return Extras{}, fmt.Errorf("reading ConfigMap kube-system/%s: %w", ConfigMap(node), err)
	}
	return s.Extras, nil
}

// Forget deletes what Save stored, if anything.
func Forget(ctx context.Context, client kubernetes.Interface, node string) error {
	err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, ConfigMap(node), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
