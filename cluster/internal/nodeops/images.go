package nodeops

import (
	"context"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// register makes sure that the factory serves the schematic's image and installer.
func (o Images) register(ctx context.Context) error {
	if o.File.Talos.Schematic != "" || o.File.Talos.ISO != "" && o.File.Talos.Installer != "" {
		return nil
	}
	return o.once("schematic", func() error {
		ctx, cancel := o.taskContext(ctx)
		defer cancel()
		_, err := o.Want.Factory.Register(ctx, nodeconfig.Schematic(o.File))
		return err
	})
}

// fetch has a node's host download the boot image, unless it has it.
func (o Images) fetch(ctx context.Context, host string) error {
	if err := o.register(ctx); err != nil {
		return err
	}
	if h := o.Seen.Host(host); o.File.Talos.ISO != "" || h != nil && h.Holds(o.Want.BootImage()) {
		return nil
	}
	name := state.ImageStep(o.Want.ImageSite(o.Seen.Datacenter, host))
	return o.once(name, func() error {
		// Another run may have put a VM on a host that the plan did not name.
		o.Record.Expect(change.Step{Action: change.Create, Kind: change.Image, Name: name})
		return o.do(change.Image, name, "downloaded", func() error {
			image := nodeconfig.Image(o.File)
			o.OnEvent.In(StepDownload).Report(name, progress.Working, "%s is downloading Talos %s", host, image.Version)
			ctx, cancel := context.WithTimeout(ctx, o.File.Timeouts.Image.Std())
			defer cancel()
			_, err := o.PVE.DownloadISO(ctx, host, o.File.Proxmox.ISOStorage, proxmox.DownloadOptions{URL: o.Want.Factory.ISOURL(image), Filename: image.FileName()})
			return err
		})
	})
}
