// Package talos makes and runs Talos Linux nodes, versions 1.11 to 1.14.
//
// Use it when a program has machines of its own, on Proxmox VE or elsewhere,
// and wants them to be a cluster. A node's life runs through it in this order:
//
//   - [GenerateSecrets] or [LoadSecrets] gives the cluster its identity.
//   - A [Factory] turns a [Schematic] into a boot ISO and an installer image.
//   - [Nocloud] is a second, small ISO with the node's name and addresses.
//   - [NewConfig] writes the machine config, and [Diff] compares two.
//   - A [Client] installs, bootstraps, upgrades and resets nodes.
//
// Only the Factory and the Client use the network. Package talostest has a
// stand-in for each of their servers.
package talos
