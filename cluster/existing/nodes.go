package existing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// planNodes plans each Node's labels.
func (p *planner) planNodes(ctx context.Context) error {
	nodes, err := p.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing the Nodes: %w", err)
	}
	site, err := p.readVMs(ctx)
	if err != nil {
		return err
	}
	p.matched, p.warnings, err = matchAll(site, nodes.Items, p.opts.Commands)
	if err := errors.Join(err, p.checkRegion(ctx)); err != nil {
		return err
	}
	for _, n := range p.matched {
		object := []*unstructured.Unstructured{p.labelled(n)}
		diff, err := p.objects.PlanObjects(ctx, object, delivery.Tools)
		if err != nil {
			return err
		}
		if len(diff.Left) > 0 { // the driver would put volumes where the label says
			return errors.New(diff.Left[0])
		}
		if len(diff.Fields) == 0 {
			continue
		}
		for i := range diff.Fields {
			_, diff.Fields[i].Path, _ = strings.Cut(diff.Fields[i].Path, "metadata.")
		}
		summary := fmt.Sprintf("VM %d on %s, by its %s", n.VM.ID, n.VM.Host, n.By)
		p.add(change.Step{Action: change.Update, Kind: change.Node, Name: n.node.Name, Summary: summary, Fields: diff.Fields}, func(ctx context.Context, onEvent progress.Func) error {
			err := p.objects.ApplyObjects(ctx, object, delivery.Tools)
			if err == nil {
				onEvent.Report(n.node.Name, progress.Done, "labelled as VM %d on %s", n.VM.ID, n.VM.Host)
			}
			return err
		})
	}
	return nil
}

// labelled returns the part of a Node that is ours.
func (p *planner) labelled(n matched) *unstructured.Unstructured {
	region := p.file.Proxmox.Region
	labels := csi.NodeLabels{Region: region, Zone: n.VM.Host, AttachmentLimit: p.file.AttachmentLimit}.Map()
	// The driver prefers these, so where somebody has set them they must be true too.
	for label, value := range map[string]string{csi.LabelRegionOverride: region, csi.LabelZoneOverride: n.VM.Host} {
		if n.node.Labels[label] != "" {
			labels[label] = value
		}
	}
	maps.Copy(labels, p.file.LabelsFor(n.node.Name, n.VM.Host))

	object := &unstructured.Unstructured{}
	object.SetAPIVersion("v1")
	object.SetKind("Node")
	object.SetName(n.node.Name)
	object.SetUID(n.node.UID) // or applying it would bring back a Node that has gone since
	object.SetLabels(labels)
	if _, _, err := csi.ParseProviderID(n.node.Spec.ProviderID); err != nil {
		// The driver's own search finds only a VM that is named after its Node.
		object.SetAnnotations(map[string]string{csi.AnnotationVMID: strconv.Itoa(n.VM.ID)})
	}
	return object
}

// checkRegion refuses to take Nodes out of a region that has volumes.
func (p *planner) checkRegion(ctx context.Context) error {
	var left []string
	for _, n := range p.matched {
		if region, _ := csi.NodeTopology(n.node.Labels); region != "" && region != p.file.Proxmox.Region {
			left = append(left, region)
		}
	}
	if len(left) == 0 {
		return nil
	}
	volumes, err := p.kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	for _, v := range topology.Volumes(volumes.Items) {
		if slices.Contains(left, v.Region) {
			return &spec.Error{Problems: []spec.Problem{p.file.Problem("spec.proxmox.region",
				"the nodes and PersistentVolume %s are in region %q, and in another no node could use it", v.PV.Name, v.Region)}}
		}
	}
	return nil
}

// readVMs reads every VM's config, since no list has the SMBIOS UUID and the
// cluster's own lags behind in names.
func (p *planner) readVMs(ctx context.Context) (topology.Site, error) {
	guests := slices.DeleteFunc(slices.Clone(p.site.Guests), func(g proxmox.Guest) bool { return g.Container || g.Template })
	site := topology.Site{Region: p.file.Proxmox.Region, VMs: make([]topology.VM, len(guests))}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, guest := range guests {
		vm := &site.VMs[i]
		*vm = topology.VM{ID: guest.VMID, Host: guest.Host, Name: guest.Name, Unread: fmt.Errorf("VM %d on %s could not be read", guest.VMID, guest.Host)}
		if !slices.ContainsFunc(p.site.Hosts, func(h proxmox.Host) bool { return h.Name == guest.Host && h.Online }) {
			continue
		}
		group.Go(func() error {
			config, err := p.pve.VM(ctx, guest.Ref())
			if errors.Is(err, proxmox.ErrNotFound) || errors.Is(err, proxmox.ErrNotVisible) {
				return nil // it has just gone, or moved
			}
			if err == nil {
				vm.Name, vm.UUID, vm.Unread = config.Name, config.UUID, nil
			}
			return err
		})
	}
	err := group.Wait()
	if !p.site.Permissions.Everywhere("/vms", "VM.Audit") {
		site.Hidden = fmt.Errorf("token %s lacks VM.Audit on all of /vms", p.pve.TokenID())
	}
	for _, vm := range site.VMs {
		site.Hidden = cmp.Or(site.Hidden, vm.Unread)
	}
	return site, err
}
