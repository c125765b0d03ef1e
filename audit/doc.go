// Package audit follows each volume of the Proxmox CSI driver from its claim to
// its disk, and finds what is wrong on the way.
//
// Use it when a volume is stuck, or on a schedule, to hear of trouble before it
// hurts. It works on any cluster that uses the driver, and needs no cluster file.
// [Client.Volumes] lists the claims, [Client.Chain] follows one, [Client.Doctor]
// runs the checks, and [Client.Fix], the only call that changes anything, mends
// what cannot lose data.
//
// It never takes what it cannot see for absent. Where a host is down or a token
// lacks a right, a check is reported as not checked, never as passed. The number
// of its requests grows with VMs and hosts, not with volumes.
package audit
