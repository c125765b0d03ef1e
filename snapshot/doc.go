// Package snapshot takes and restores snapshots of the volumes that the Proxmox
// CSI driver provides, on any Kubernetes cluster that uses it.
//
// Use it to guard a migration, to build a schedule of your own, or to get a
// volume back. Proxmox has no call that snapshots one volume, so the work is
// done by the storage's own commands on the host: package host reaches it, and
// package storage knows the commands.
//
// Whatever changes something comes as a pair. A Plan method only reads, and
// returns what would happen; the method that takes that plan carries it out.
//
// # Restoring
//
// A restore keeps the claim and its PersistentVolume, and exchanges the bytes
// beneath them. It records its progress in a journal in the cluster, has the
// API server refuse new pods for the claim (see package fence), stops the pods,
// waits until nothing holds the volume, swaps it in one command on the host,
// and waits until the pods are Ready. What the volume held is kept as an undo
// copy.
//
// A restore that is cut short, by its context or by a crash, is finished by
// planning and running the same restore again from any machine, or is rolled
// back with [Client.PlanAbort]. Either takes over at once, and the earlier run
// can then change neither the journal nor the volume.
//
// # Backups, recovery and moves
//
// [Client.PlanBackup] copies snapshots to an [Archive], such as the repository of package
// backup, and RestoreOptions.From brings them back. [Client.PlanRecover] makes lost claims
// again from their disks, snapshots or backups. [Client.PlanMove] takes volumes to another
// host or storage, with the journal and the fence of a restore.
package snapshot
