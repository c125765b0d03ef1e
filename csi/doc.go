// Package csi knows the Proxmox CSI driver (csi.proxmox.sinextra.dev): what it
// needs to be installed, and what it leaves behind.
//
// Use it to set the driver up from typed input rather than from chart values
// and class parameters, where a misspelt key is silently ignored: see [Driver],
// [StorageClass], [Config] and [Privileges]. Use it also to read a cluster that
// already runs the driver: see [ParseHandle], [NodeVMID] and [Find].
//
// It follows version 0.19 of the driver. It never calls Proxmox.
package csi

// DriverName is the provisioner of the driver's StorageClasses.
const DriverName = "csi.proxmox.sinextra.dev"

// DefaultNamespace is where the driver's own manifests put it.
const DefaultNamespace = "csi-proxmox"

// DefaultOwnerVMID is the VMID in the names of the driver's disks. No VM may
// have it, because destroying that VM can destroy every volume.
const DefaultOwnerVMID = 9999
