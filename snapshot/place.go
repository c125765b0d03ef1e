package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// Place says where a new claim's volume goes. What is left out is as it was.
type Place struct {
	// Class is a StorageClass of the driver, which also chooses the storage.
	Class string
	// Host is a Proxmox host. A backup whose own host is gone goes to the one
	// with the most room, among those that have the storage and a node.
	Host    string
	Storage string
}

// place finds the storage for a source's new volume, and has pv say so.
func (s *survey) place(ctx context.Context, source located, pv *corev1.PersistentVolume, want Place) (*store, error) {
	class, err := s.storageClass(ctx, cmp.Or(want.Class, pv.Spec.StorageClassName))
	if err != nil {
		return nil, err
	}
	name := cmp.Or(want.Storage, source.Storage)
	switch {
	case class == nil && want.Class != "":
		return nil, notFound("a StorageClass "+want.Class+" of the Proxmox CSI driver", want.Class, nil)
	case class == nil:
	case want.Class != "":
		if _, encrypts := csi.Encrypted(class); encrypts && pv.Spec.CSI.NodeStageSecretRef == nil {
			return nil, fmt.Errorf("class %s encrypts its volumes, and %s is not encrypted; copy the files instead", class.Name, source)
		}
		setClass(pv, class)
		fallthrough
	case !slices.ContainsFunc(s.storages, func(found proxmox.Storage) bool { return found.Name == name && !found.Disabled }):
		name = cmp.Or(want.Storage, class.Parameters[csi.ParamStorage])
	}

	to := source.store
	if to == nil || name != to.storage || want.Host != "" && want.Host != to.zone {
		if to, err = s.chooseHost(ctx, source, name, want.Host); err != nil {
			return nil, err
		}
	}
	s.settle(pv, source, to)
	return to, nil
}

// settle ties a volume to its storage.
func (s *survey) settle(pv *corev1.PersistentVolume, source located, to *store) {
	if pv.Spec.NodeAffinity == nil || to.zone != source.Host || to.storage != source.Storage || source.backup != nil {
		pv.Spec.NodeAffinity = s.affinity(to)
	}
	pv.Spec.CSI.VolumeAttributes = labels.Merge(pv.Spec.CSI.VolumeAttributes, labels.Set{csi.ParamStorage: to.storage})
}

func (s *survey) chooseHost(ctx context.Context, source located, name, wanted string) (*store, error) {
	config, err := s.storageConfig(name)
	switch {
	case err != nil:
		return nil, err
	case config.Shared && wanted == "":
		return s.ready(ctx, "", name)
	case config.Shared:
		return nil, fmt.Errorf("storage %s is shared, so its volumes are on no one host", name)
	case wanted != "" && !config.OnHost(wanted):
		return nil, fmt.Errorf("host %s has no storage %s", wanted, name)
	case wanted != "":
		p, err := s.ready(ctx, wanted, name)
		if err == nil && !s.hasNode(ctx, wanted) {
			s.warn("no node runs on %s, so no pod can use a volume there yet", wanted)
		}
		return p, err
	}

	var hosts []string
	for _, host := range s.hosts {
		if host.Online && config.OnHost(host.Name) && s.hasNode(ctx, host.Name) {
			hosts = append(hosts, host.Name)
		}
	}
	slices.Sort(hosts)
	// A pod's volumes were on one host, and have to be again.
	if first := cmp.Or(s.newHosts[source.Namespace+" "+source.Host], source.Host); slices.Contains(hosts, first) {
		p, err := s.ready(ctx, first, name)
		if first != source.Host || !errors.Is(err, ErrNotFound) {
			return p, err
		}
	}
	var roomiest *store
	problems := []error{fmt.Errorf("no host that is online and runs a node can take the volume on storage %s", name)}
	for _, host := range hosts {
		if p, err := s.ready(ctx, host, name); err != nil {
			problems = append(problems, err)
		} else if roomiest == nil || p.report.Space.Free > roomiest.report.Space.Free {
			roomiest = p
		}
	}
	if roomiest == nil {
		return nil, errors.Join(problems...)
	}
	s.newHosts[source.Namespace+" "+source.Host] = roomiest.zone
	return roomiest, nil
}

// ready returns a storage whose host has answered.
func (s *survey) ready(ctx context.Context, zone, name string) (*store, error) {
	p, err := s.store(zone, name, "")
	if err != nil {
		return nil, err
	}
	s.inspect(ctx)
	return p, p.err
}

// readNodes returns none to a caller who may not list them.
func (s *survey) readNodes(ctx context.Context) []corev1.Node {
	if s.nodes == nil {
		found, err := s.client.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if s.nodes = found; err != nil {
			s.nodes = &corev1.NodeList{}
		}
	}
	return s.nodes.Items
}

// hasNode reports whether a node runs on a host, or may.
func (s *survey) hasNode(ctx context.Context, host string) bool {
	var zones []string
	for _, node := range s.readNodes(ctx) {
		if _, zone := csi.NodeTopology(node.Labels); zone != "" {
			zones = append(zones, zone)
		}
	}
	return len(zones) == 0 || slices.Contains(zones, host)
}
