package guard

import "github.com/kubepve/kubepve/cluster/internal/state"

// AdoptedData lists the disks that a node was adopted with, but for the one that Talos is on.
func AdoptedData(n *state.Node) (data []string) {
	if n.VM == nil {
		return nil
	}
	for _, disk := range n.VM.Disks {
		if n.VM.AdoptedDisk(disk.Slot) && disk.Slot != n.VM.DiskSlot(0) && disk.Volume.Owner() == n.VM.Ref.VMID {
			data = append(data, "its disk "+string(disk.Volume)+", which kubepve did not make")
		}
	}
	return data
}
