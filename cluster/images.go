package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// bootImage returns the ISO that a new node boots from.
func (c *Cluster) bootImage() proxmox.VolumeID {
	return cmp.Or(proxmox.VolumeID(c.file.Talos.ISO), proxmox.ISOVolume(c.file.Proxmox.ISOStorage, nodeconfig.Image(c.file).FileName()))
}

// imageSite names the copy of the boot image that a host uses: its own, or the one on a shared storage.
func (c *Cluster) imageSite(d *datacenter, host string) string {
	if storage, _ := d.storage(c.file.Proxmox.ISOStorage); storage.Shared {
		return storage.Name
	}
	return host
}

func imageStep(site string) string { return "talos@" + site }

func (p *planner) planImages(made []*node) {
	var sites []string
	for _, n := range p.nodes {
		if n.want == nil || !n.at(marker.New) && !slices.Contains(made, n) {
			continue
		}
		h := p.host(cmp.Or(p.destinations[n.id], n.host))
		if h == nil && p.file.Talos.ISO == "" {
			// Placement has failed, but the error should name every missing privilege.
			p.downloads = appendNew(p.downloads, "")
		}
		if h == nil || h.holds(p.bootImage()) || p.file.Talos.ISO != "" {
			continue
		}
		if site := p.imageSite(p.datacenter, h.Name); !slices.Contains(sites, site) {
			sites, p.downloads = append(sites, site), append(p.downloads, h.Name)
			p.step(change.Step{Action: change.Create, Kind: change.Image, Name: imageStep(site), Summary: "download " + string(p.bootImage())})
		}
	}
}

// register makes sure that the factory serves the schematic's image and installer.
func (r *run) register(ctx context.Context) error {
	if r.file.Talos.Schematic != "" || r.file.Talos.ISO != "" && r.file.Talos.Installer != "" {
		return nil
	}
	return r.once("schematic", func() error {
		ctx, cancel := r.taskContext(ctx)
		defer cancel()
		_, err := r.factory.Register(ctx, nodeconfig.Schematic(r.file))
		return err
	})
}

// fetchImage has a node's host download the boot image, unless it has it.
func (r *run) fetchImage(ctx context.Context, host string) error {
	if err := r.register(ctx); err != nil {
		return err
	}
	if h := r.seen.host(host); r.file.Talos.ISO != "" || h != nil && h.holds(r.bootImage()) {
		return nil
	}
	name := imageStep(r.imageSite(r.seen.datacenter, host))
	return r.once(name, func() error {
		return r.do(change.Image, name, "downloaded", func() error {
			image := nodeconfig.Image(r.file)
			r.onEvent.Report(name, progress.Working, "%s is downloading Talos %s", host, image.Version)
			ctx, cancel := context.WithTimeout(ctx, r.file.Timeouts.Image.Std())
			defer cancel()
			_, err := r.pve.DownloadISO(ctx, host, r.file.Proxmox.ISOStorage, proxmox.DownloadOptions{URL: r.factory.ISOURL(image), Filename: image.FileName()})
			return err
		})
	})
}

// once runs do for the first caller with a key, and gives all callers its result.
func (r *run) once(key string, do func() error) error {
	first, _ := r.onces.LoadOrStore(key, sync.OnceValue(do))
	return first.(func() error)()
}
