// Package backup keeps copies of volumes in a Kopia repository: a directory, SFTP
// or S3. The copies are encrypted, deduplicated and compressed.
//
// Use it to get volumes back after their disk, their host or their cluster is gone.
// A [Repository] is the Archive that package snapshot takes: its Client backs claims up
// with PlanBackup, restores them with RestoreOptions.From, and makes lost ones again with
// PlanRecover. Listing, checking and pruning are done here, and need no cluster.
//
// Each backup is one Kopia snapshot of three files: disk.img, claim.yaml and
// volume.yaml. The kopia program restores them with only the password. Every backup is
// whole, so any can be deleted, although only the blocks that changed were read to make it.
//
// This is the only package of the module that links Kopia.
package backup
