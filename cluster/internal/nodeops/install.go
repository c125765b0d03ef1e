package nodeops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

const (
	// installTries bounds the installs of one node in one run.
	installTries = 3
	// installUnseen is how long a node may be seen in maintenance mode after it got its config. By then
	// it has failed and come back, even if no probe saw it go.
	installUnseen = 30 * time.Second
)

// install gives a new node its config, and waits until it runs from its disk.
func (o Life) install(ctx context.Context, n *state.Node) error {
	config, err := o.Want.MachineConfig(n, o.Seen.JoinVersions())
	if err != nil {
		return err
	}
	o.report(n, StepAddress, "waiting for its address")
	i := &installer{Life: o, n: n, config: config}
	if err := o.Health.await(ctx, n, o.File.Timeouts.Boot.Std()+o.bootTimeout(n), "Talos to be installed", i.advance); err != nil {
		return err
	}
	// A node that an earlier run installed may have an older file's config.
	if diff, err := talos.Diff(n.Talos.Config, config); err != nil || len(diff.Changes) == 0 || !o.Want.RunsImage(n) {
		return err
	}
	return o.reconfigure(ctx, n, config)
}

// installer follows one node's install. One that fails comes back in maintenance mode.
type installer struct {
	Life
	n      *state.Node
	config talos.Config
	tries  int
	sent   time.Time
	// left is set once the node has been seen out of maintenance mode, and cause if it said why it failed.
	left  bool
	cause string
}

func (i *installer) advance(ctx context.Context) error {
	n := i.n
	if n.Talos.State != talos.Maintenance {
		i.left = true
		err := state.CheckConfigured(n)
		if err != nil && state.IsConfigured(n) {
			i.cause = cmp.Or(i.Talos.LastFailure(ctx, n.Target()), i.cause)
		}
		return err
	}
	waiting := errors.New("it is in maintenance mode")
	if i.tries > 0 && !i.left && time.Since(i.sent) < installUnseen {
		return waiting
	}
	if i.tries > 0 {
		cause := cmp.Or(i.cause, fmt.Sprintf("can it pull %s? Its console in Proxmox says more", i.config.InstallerImage()))
		if i.tries == installTries {
			return wait.Final(fmt.Errorf("installing Talos failed %d times: %s", i.tries, cause))
		}
		i.report(n, StepInstall, "the install failed, and is tried again: %s", cause)
	}
	if err := i.checkLeases(ctx); err != nil {
		return wait.Final(err)
	}
	i.report(n, StepInstall, "installing Talos at %s", n.Address)
	if err := i.Talos.Install(ctx, n.Target(), i.config); errors.Is(err, talos.ErrInvalidConfig) {
		return wait.Final(err)
	} else if err != nil {
		return err
	}
	i.tries, i.sent, i.left = i.tries+1, time.Now(), false
	return waiting
}

// checkLeases refuses to install a node that DHCP has put in the cluster's own subnets.
func (i *installer) checkLeases(ctx context.Context) error {
	var addresses []netip.Addr
	if i.n.Want.NICs[0].DHCP6 {
		addresses, _ = i.Addresses(ctx, i.n) // without its agent, there is no more to check
	}
	for _, address := range append(addresses, i.n.Address) {
		if err := i.File.Kubernetes.CheckOutside(address); err != nil {
			return fmt.Errorf("its address %w", err)
		}
	}
	return nil
}

// reconfigure applies a config to a node that may be rebooted for it.
func (o Life) reconfigure(ctx context.Context, n *state.Node, config talos.Config) error {
	o.report(n, StepConfigure, "applying its new config")
	result, err := o.Talos.Apply(ctx, n.Target(), config, talos.ApplyOptions{Mode: talos.ApplyAuto})
	switch {
	case err != nil:
		return err
	case result.Reboot:
		return o.Health.awaitBoot(ctx, n, n.Talos.BootID)
	}
	return o.Health.awaitTalos(ctx, n)
}

func (o Updates) upgradeTalos(ctx context.Context, n *state.Node) error {
	image, bootID := nodeconfig.Image(n.Want.Talos), n.Talos.BootID
	if err := talos.CheckUpgrade(n.Talos.Image.Version, image.Version); err != nil {
		return err
	}
	installer, err := o.Want.Installer(n)
	if err == nil && n.Adopted() != nil { // the factory may know only the schematic that it came with
		err = o.Images.register(ctx, n)
	}
	if err != nil {
		return err
	}
	if o.Want.RunsImage(n) {
		o.report(n, StepUpgrade, "installing Talos again, for its kernel arguments")
	} else {
		o.report(n, StepUpgrade, "upgrading Talos from %s to %s", n.Talos.Image.Version, image.Version)
	}
	ask, cancel := context.WithTimeout(ctx, o.File.Timeouts.Image.Std())
	defer cancel()
	// A node that goes down as asked may take the reply with it.
	if err := o.Talos.Upgrade(ask, n.Target(), installer); err != nil && !errors.Is(err, talos.ErrUnreachable) {
		return err
	}
	if err := o.Health.awaitBoot(ctx, n, bootID); err != nil {
		return err
	}
	if !o.Want.RunsImage(n) {
		return fmt.Errorf("it came back with Talos %s and schematic %s: the upgrade failed or was rolled back, and its console says why", n.Talos.Image.Version, n.Talos.Image.Schematic)
	}
	// Until it is whole again it may be the only member that etcd can spare.
	return o.Health.AwaitHealthy(ctx, n)
}

// reinstall puts a node's kernel arguments in force. Talos writes them only as it installs.
func (o Updates) reinstall(ctx context.Context, n *state.Node) error {
	if err := o.upgradeTalos(ctx, n); err != nil {
		return err
	}
	booted, err := o.Talos.KernelArgs(ctx, n.Target())
	if err != nil {
		return err
	}
	for _, arg := range strings.Fields(strings.Join(slices.Concat(n.Want.Talos.KernelArgs, n.Talos.Config.ExtraKernelArgs()), " ")) {
		// One that starts with a hyphen takes another away.
		if !strings.HasPrefix(arg, "-") && !slices.Contains(booted, arg) {
			return fmt.Errorf("it came back without the kernel argument %s: the install failed, and its console says why", arg)
		}
	}
	return o.VMs.EditMarker(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
		m.Reinstall = false
		return nil
	})
}
