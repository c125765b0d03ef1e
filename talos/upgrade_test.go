package talos_test

import (
	"errors"
	"testing"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

func TestAClusterIsUpgradedThroughEverySupportedVersion(t *testing.T) {
	r := newRig(t, v111, talostest.Options{})
	nodes := r.cluster(3)
	for _, step := range []struct {
		version    string
		extensions []string
	}{{v112, nil}, {v113, nil}, {v113, []string{"siderolabs/tailscale"}}} {
		want := talos.Image{Version: step.version, Schematic: talos.Schematic{Extensions: append([]string{talos.GuestAgent}, step.extensions...)}.ID()}
		for _, v := range nodes {
			before := r.wait(v, "health", healthy)
			check(t, r.client.Pull(r.ctx, v.Node, before.Config.Images()...))
			check(t, r.client.Upgrade(r.ctx, v.Node, r.installer(step.version, step.extensions...)))
			equal(t, v.Name+"'s image", r.wait(v, "the upgrade", rebootedSince(before)).Image, want)
		}
	}
	history := r.lab.History()
	equal(t, "reboots", len(history.Machines(talostest.Rebooted)), 9)
	equal(t, "most down", history.MostControlPlanesDown, 1)
	equal(t, "provider ID", nodes[0].machine.Info().Metadata.ProviderID, "proxmox://lab/101")
}

func TestAnUpgradeThatEtcdCannotSpareIsRefused(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		r := newRig(t, version, talostest.Options{})
		nodes, installer := r.cluster(3), r.installer(version, "siderolabs/tailscale")

		nodes[2].machine.SetServiceHealth("etcd", false)
		fails(t, r.client.Upgrade(r.ctx, nodes[0].Node, installer), talos.ErrEtcdUnsafe, "cp-3 is not healthy")
		nodes[2].machine.SetServiceHealth("etcd", true)
		check(t, r.client.EtcdLeave(r.ctx, nodes[2].Node))
		fails(t, r.client.Upgrade(r.ctx, nodes[0].Node, installer), talos.ErrEtcdUnsafe, "two members")
		equal(t, "upgrades", r.lab.History().Machines(talostest.Upgraded), nil)
	})
}

func TestAMemberThatFailsDuringTheInstallationStopsTheReboot(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	nodes := r.cluster(3)
	r.lab.SetIntercept(func(call talostest.Request) talostest.Fault {
		if call.Method == "Upgrade" {
			nodes[1].machine.PowerOff()
		}
		return talostest.Fault{}
	})
	fails(t, r.client.Upgrade(r.ctx, nodes[0].Node, r.installer(v113, "siderolabs/tailscale")), talos.ErrEtcdUnsafe, "next boot", "cp-2")
	equal(t, "quorum lost", r.lab.History().QuorumLost, false)
}

func TestAFailedUpgradeLeavesTheOldImage(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		r := newRig(t, version, talostest.Options{})
		v := r.cluster(1)[0]
		before := r.wait(v, "health", healthy)
		unregistered := r.factory.InstallerImage(talos.Image{Schematic: talos.Schematic{KernelArgs: []string{"quiet"}}.ID(), Version: version})
		fails(t, r.client.Upgrade(r.ctx, v.Node, unregistered), nil, "not found")

		v.machine.SetFaults(talostest.Faults{InstallerFails: true})
		err := r.client.Upgrade(r.ctx, v.Node, r.installer(version, "siderolabs/tailscale"))
		if version >= v113 {
			fails(t, err, nil, "exit code 1", "bootloader")
			err = r.client.Reboot(r.ctx, v.Node)
		}
		check(t, err)
		equal(t, "image", r.wait(v, "the reboot", rebootedSince(before)).Image, before.Image)
	})
}

func TestAFailedPullNamesItsImage(t *testing.T) {
	r := newRig(t, v112, talostest.Options{})
	v := r.cluster(1)[0]
	r.lab.SetIntercept(func(call talostest.Request) talostest.Fault {
		if call.Write {
			return talostest.Fault{Err: errors.New("manifest unknown")}
		}
		return talostest.Fault{}
	})
	fails(t, r.client.Pull(r.ctx, v.Node, "example.com/kubelet:v1.34.99"), nil, "pull images: example.com/kubelet:v1.34.99: manifest unknown")
}

func TestAGracefulResetLeavesEtcdAndEndsInMaintenanceMode(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	nodes := r.cluster(3)
	check(t, r.client.Reset(r.ctx, nodes[2].Node, talos.ResetOptions{Graceful: true, Reboot: true}))
	r.wait(nodes[2], "maintenance mode", inMaintenance)
	equal(t, "members", r.members(nodes[0]), []string{"cp-1", "cp-2"})

	check(t, r.client.Shutdown(r.ctx, nodes[1].Node))
	r.until("the shutdown", func() bool { return nodes[1].machine.Info().Phase == talostest.Off })
	_, err := r.client.EtcdMembers(r.ctx, nodes[0].Node)
	fails(t, err, nil, "no leader")
	equal(t, "quorum lost", r.lab.History().QuorumLost, true)
}
