// Package kubepve runs Kubernetes on Proxmox VE from one file, with volumes you
// can get back. This package holds only the tour; the programs kubectl-pve and
// kustomize-fn are thin shells over the packages below.
//
// For a whole job:
//
//   - cluster plans, applies, inspects and destroys a Talos cluster. Its file is
//     cluster/spec, and the steps of its plans are cluster/change.
//   - cluster/existing installs the CSI driver on a cluster that something else made.
//   - cluster/starter writes a first file, and cluster/addons works out the add-ons' values.
//   - snapshot takes, prunes and restores snapshots of claims, recovers lost
//     claims, and moves volumes. It reaches hosts
//     through snapshot/host and their volumes through snapshot/storage, and
//     snapshot/retention decides what a prune keeps. What it
//     needs in a cluster is installed by snapshot/fence, or written by snapshot/manifests.
//   - snapshot/backup keeps backups in a Kopia repository, whose address
//     snapshot/backup/location reads.
//   - audit follows each claim to its disk, and finds what is wrong.
//   - topology is the join that they share: Node to VM, and claim to disk to host.
//
// Each of these is useful alone, and imports none of the others:
//
//   - placement chooses a host for every VM, or explains why there is none.
//   - proxmox is a typed client for hosts, VMs, images, tasks and tokens.
//   - talos makes secrets, machine configs and cidata, and operates nodes.
//   - csi builds the driver's values and StorageClasses, and parses its handles.
//
// To test against, proxmox/proxmoxtest and talos/talostest are stateful simulators.
//
// No package prints, exits or prompts. Calls take a context, report to a
// progress.Func, and return what they had changed together with any error. The
// commands that they suggest are written by a cmdline.Builder.
package kubepve
