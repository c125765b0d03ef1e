package standin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// syncCapacity tells the scheduler, each minute, how much room every class has
// in every zone. Where the CSIDriver asks for that, no claim is placed without it.
func (d driver) syncCapacity(v *view, namespace string) {
	for _, class := range d.caches.classes.list() {
		if class.Provisioner != driverName {
			continue
		}
		for _, plugin := range v.programs[csiNodePlugin] {
			node := d.caches.nodes.get("", plugin.node)
			if node == nil {
				continue
			}
			region, zone := topologyOf(node)
			key := fmt.Sprintf("capacity of class %s in %s/%s", class.Name, region, zone)
			capacity := &storagev1.CSIStorageCapacity{
				ObjectMeta:       metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("csisc-%.4x", sha256.Sum256([]byte(key)))},
				StorageClassName: class.Name,
				NodeTopology: &metav1.LabelSelector{
					MatchLabels: map[string]string{corev1.LabelTopologyRegion: region, corev1.LabelTopologyZone: zone},
				},
			}
			d.once(key+time.Now().Format(" at 15:04"), func(ctx context.Context) error {
				return d.publishCapacity(ctx, capacity, region, "/nodes/"+zone+"/storage/"+class.Parameters["storage"])
			})
		}
	}
}

func (d driver) publishCapacity(ctx context.Context, capacity *storagev1.CSIStorageCapacity, region, storagePath string) error {
	api, err := d.cloud.region(region)
	if err != nil {
		return err
	}
	var status struct{ Avail int64 }
	if err := api.get(ctx, storagePath+"/status", &status); err != nil {
		return err
	}
	capacity.Capacity = resource.NewQuantity(status.Avail, resource.BinarySI)
	capacities := d.client.StorageV1().CSIStorageCapacities(capacity.Namespace)
	current, err := capacities.Get(ctx, capacity.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = capacities.Create(ctx, capacity, metav1.CreateOptions{})
	} else if err == nil {
		current.Capacity = capacity.Capacity
		_, err = capacities.Update(ctx, current, metav1.UpdateOptions{})
	}
	return err
}
