package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/addresses"
	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/internal/survey"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/topology"
)

// reading is a cluster as it was found: all that the file follows from.
type reading struct {
	secrets *talos.Secrets
	nodes   []*state.Found
	// endpoints are Proxmox's, and region is the name that the cluster has for it, if any.
	endpoints []string
	region    string
	storages  []proxmox.Storage
	// resourcePools has each VM's, by VMID.
	resourcePools map[int]string
	// taken has the addresses that Proxmox's hosts and VMs are known to use.
	taken []netip.Addr
	notes []string
}

// Import reads a cluster, and returns its file.
func Import(ctx context.Context, pve *proxmox.Client, talosconfig []byte, opts Options) (*Result, error) {
	client, hosts, err := talos.NewFromTalosconfig(talosconfig)
	if err != nil {
		return nil, err
	}
	r, site := &reading{endpoints: pve.Endpoints()}, survey.Site{PVE: pve, Talos: client}
	if err := r.readProxmox(ctx, &site); err != nil {
		return nil, err
	}
	api, err := r.reach(ctx, &site, hosts)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	if err := r.readNodes(ctx, site, api); err != nil {
		return nil, err
	}
	return describe(r, opts)
}

func (r *reading) readProxmox(ctx context.Context, site *survey.Site) error {
	guests, err := site.PVE.Guests(ctx)
	if err != nil {
		return err
	}
	if r.storages, err = site.PVE.Storages(ctx); err != nil {
		return err
	}
	if cluster, err := site.PVE.Cluster(ctx); err == nil { // a token may lack the right
		for _, member := range cluster.Members {
			if address, err := netip.ParseAddr(member.Address); err == nil {
				r.taken = append(r.taken, address)
			}
		}
	}
	guests = lists.Filter(guests, func(g proxmox.Guest) bool { return !g.Container && !g.Template })
	vms, failures := make([]*proxmox.VM, len(guests)), make([]error, len(guests))
	var group errgroup.Group
	group.SetLimit(16)
	r.resourcePools = map[int]string{}
	for i, guest := range guests {
		r.resourcePools[guest.VMID] = guest.Pool
		group.Go(func() error { vms[i], failures[i] = site.PVE.VM(ctx, guest.Ref()); return ctx.Err() })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, err := range failures {
		switch {
		case err == nil:
			site.VMs = append(site.VMs, vms[i])
		case errors.Is(err, proxmox.ErrUnreachable), errors.Is(err, proxmox.ErrNotVisible):
			site.Unread = append(site.Unread, guests[i])
		case !errors.Is(err, proxmox.ErrNotFound):
			return err
		}
	}
	uses, err := addresses.InUse(ctx, site.PVE, guests)
	for _, use := range uses {
		r.taken = append(r.taken, use.Address)
	}
	return err
}

// reach takes the secrets from the first control plane among hosts, and connects to its API server.
func (r *reading) reach(ctx context.Context, site *survey.Site, hosts []string) (*kube.Client, error) {
	var failures []error
	for _, host := range lists.AppendNew(nil, hosts...) {
		host = strings.TrimPrefix(host, "https://")
		if bare, _, err := net.SplitHostPort(host); err == nil {
			host = bare
		}
		found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		failures = append(failures, err)
		for _, address := range found {
			site.Hints = lists.AppendNew(site.Hints, address.Unmap())
		}
	}
	for _, address := range site.Hints {
		status, err := site.Talos.Status(ctx, talos.Node{Address: address})
		if status.State != talos.Configured || !status.Config.ControlPlane() {
			failures = append(failures, fmt.Errorf("%s: %w", address, cmp.Or(err, status.Healthy(), errors.New("it is a worker"))))
			continue
		}
		config, err := adopted.Parse(status.Config)
		if err == nil {
			r.secrets, err = status.Config.Secrets()
		}
		if err != nil {
			return nil, fmt.Errorf("the machine config of %s: %w", address, err)
		}
		return connect(r.secrets, config, address)
	}
	return nil, fmt.Errorf("no control plane answers at the talosconfig's endpoints and nodes: %w",
		cmp.Or(errors.Join(failures...), errors.New(`it has none; add one with "talosctl config endpoint"`)))
}

func connect(secrets *talos.Secrets, config adopted.Tree, address netip.Addr) (*kube.Client, error) {
	kubeconfig, err := secrets.Kubeconfig(talos.KubeconfigOptions{Cluster: "import", Server: adopted.Text(config.At("cluster.controlPlane.endpoint")), Lifetime: time.Hour})
	if err != nil {
		return nil, err
	}
	api, err := kube.New(kubeconfig)
	if err == nil {
		api.Use([]string{net.JoinHostPort(address.String(), strconv.Itoa(config.LocalPort()))})
	}
	return api, err
}

func (r *reading) readNodes(ctx context.Context, site survey.Site, api *kube.Client) error {
	ask, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	nodes, err := api.CoreV1().Nodes().List(ask, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing the Nodes: %w", err)
	}
	pvs, err := api.CoreV1().PersistentVolumes().List(ask, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	// A driver that is missing or cannot be read only leaves the region to the rest.
	driver, _ := csi.Find(ask, api)
	if r.nodes, r.notes, err = site.Read(ctx, nodes.Items); err != nil {
		return err
	}
	if !slices.ContainsFunc(r.nodes, func(n *state.Found) bool { return n.Talos.Config.ControlPlane() }) {
		return fmt.Errorf("no control plane runs in a VM that token %s sees on this Proxmox: %s", site.PVE.TokenID(), strings.Join(r.notes, "; "))
	}
	for _, n := range r.nodes {
		if m, _, err := marker.Parse(n.VM.Description); err == nil && state.Describes(m, n.VM) {
			return fmt.Errorf("%s is node %s of the kubepve cluster %s already: use that cluster's file, or release it first", n.VM.Ref, m.Node, m.Cluster)
		}
		r.region = cmp.Or(r.region, topology.NodeRegion(n.Kube))
	}
	if volumes := topology.Volumes(pvs.Items); len(volumes) > 0 {
		r.region = cmp.Or(r.region, volumes[0].Region)
	}
	if driver != nil && len(driver.Config.Clusters) == 1 {
		r.region = driver.Config.Clusters[0].Region
	}
	return nil
}
