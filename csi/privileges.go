package csi

import "slices"

// Privileges returns what the driver's token needs on "/", sorted, for a major
// version of Proxmox VE. Replication needs far more, because the driver then
// keeps a helper VM for each volume.
func Privileges(proxmoxMajor int, replication bool) []string {
	privileges := []string{"Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit", "VM.Audit", "VM.Config.Disk"}
	if replication {
		privileges = append(privileges, "VM.Allocate", "VM.Clone", "VM.Config.CPU", "VM.Config.HWType",
			"VM.Config.Memory", "VM.Config.Options", "VM.Migrate", "VM.PowerMgmt")
		if proxmoxMajor >= 9 {
			// Replication jobs have a privilege of their own, which 8 rejects.
			privileges = append(privileges, "VM.Replicate")
		}
	}
	slices.Sort(privileges)
	return privileges
}
