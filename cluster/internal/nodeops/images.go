package nodeops

import (
	"context"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// register makes sure that the factory serves the nodes' images and installers.
func (o Images) register(ctx context.Context, nodes ...*state.Node) error {
	for _, n := range nodes {
		if n.Want.Talos.Schematic != "" || o.File.Talos.ISO != "" && n.Want.Talos.Installer != "" {
			continue
		}
		schematic := nodeconfig.Schematic(n.Want.Talos)
		err := o.once("schematic "+schematic.ID(), func() error {
			ctx, cancel := o.taskContext(ctx)
			defer cancel()
			_, err := o.Want.Factory.Register(ctx, schematic)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fetch has a host download a node's boot image, unless it has it.
func (o Images) fetch(ctx context.Context, n *state.Node, host string) error {
	if err := o.register(ctx, n); err != nil {
		return err
	}
	if h := o.Seen.Host(host); o.File.Talos.ISO != "" || h != nil && h.Holds(o.Want.BootImage(n.Want)) {
		return nil
	}
	name := o.Want.ImageStep(o.Seen.Datacenter, n.Want, host)
	return o.once(name, func() error {
		// Another run may have put a VM on a host that the plan did not name.
		o.Record.Expect(change.Step{Action: change.Create, Kind: change.Image, Name: name})
		return o.do(change.Image, name, "downloaded", func() error {
			image := nodeconfig.Image(n.Want.Talos)
			o.OnEvent.In(StepDownload).Report(name, progress.Working, "%s is downloading Talos %s", host, image.Version)
			ctx, cancel := context.WithTimeout(ctx, o.File.Timeouts.Image.Std())
			defer cancel()
			_, err := o.PVE.DownloadISO(ctx, host, o.File.Proxmox.ISOStorage, proxmox.DownloadOptions{URL: o.Want.Factory.ISOURL(image), Filename: image.FileName()})
			return err
		})
	})
}
