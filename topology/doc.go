// Package topology joins a Kubernetes cluster to the Proxmox cluster that it runs
// on: each Node to its VM, each claim to its volume, disk and hosts, and both to
// a region.
//
// It works on values that the caller has read, and contacts nothing. Use it to
// come to the same answers as kubepve's commands.
package topology
