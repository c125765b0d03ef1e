package observe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/talos"
)

// EtcdMembers asks the first control plane that can tell.
func (c *Clients) EtcdMembers(ctx context.Context, nodes []*state.Node) (members []talos.EtcdMember, err error) {
	err = errors.New("etcd is healthy on no control plane")
	for _, n := range lists.Filter(state.ControlPlanes(nodes), (*state.Node).EtcdHealthy) {
		ask, cancel := context.WithTimeout(ctx, AskTimeout)
		members, err = c.Talos.EtcdMembers(ask, n.Target())
		cancel()
		if err == nil {
			break
		}
	}
	return members, err
}

func (c *Clients) readKubernetes(ctx context.Context, o *state.Cluster) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*AskTimeout)
	defer cancel()
	c.Route(o.Nodes, nil)
	if o.KubeNodes, err = c.ReadNodes(ctx, o.Nodes); err != nil {
		return err
	}
	if o.ProxyImage, err = c.Kube.ProxyImage(ctx); err != nil {
		return err
	}
	if o.Flannel, err = c.Kube.HasFlannel(ctx); err != nil {
		return err
	}
	o.Volumes, err = c.ReadVolumes(ctx)
	return err
}

// ReadNodes lists the Nodes, and gives each of nodes its own.
func (c *Clients) ReadNodes(ctx context.Context, nodes []*state.Node) ([]corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	byName := map[string]*corev1.Node{}
	defer func() {
		for _, n := range nodes {
			n.Kube = byName[n.Name()]
		}
	}()
	list, err := c.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("the Kubernetes API does not answer: %w", err)
	}
	for i := range list.Items {
		byName[list.Items[i].Name] = &list.Items[i]
	}
	return list.Items, nil
}

// ReadVolumes lists the PersistentVolumes.
func (c *Clients) ReadVolumes(ctx context.Context) ([]corev1.PersistentVolume, error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	list, err := c.Kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	return list.Items, nil
}

// CheckVIP tries the address that the kubeconfig leads to. Neither apply nor the
// nodes depend on it, so a cluster can come up with a VIP that does not work.
func (c *Clients) CheckVIP(ctx context.Context) error {
	endpoint := c.File.Kubernetes.Endpoint
	if endpoint.VIP == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	if err := c.Kube.ReadyAt(ctx, net.JoinHostPort(endpoint.VIP, strconv.Itoa(endpoint.LocalPort()))); err != nil {
		return fmt.Errorf("the API does not answer at the VIP %s, which must be unused, in the control planes' subnet and reachable from here: %w", endpoint.VIP, err)
	}
	return nil
}

// CheckNoVolumeRestore refuses to erase the journal of a restore or quiesced
// snapshot that is unfinished. A cluster that cannot list them is no obstacle:
// it may be why etcd is restored.
func (c *Clients) CheckNoVolumeRestore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	operations, _ := snapshot.Unfinished(ctx, c.Kube.Config)
	var errs []error
	for _, op := range operations {
		errs = append(errs, fmt.Errorf("PVC %s/%s has an unfinished %s, whose journal would be lost: finish or abort it first", op.Namespace, op.Claim, op.Kind))
	}
	return errors.Join(errs...)
}
