package rights

// CloudController returns what the Proxmox cloud controller's token needs on "/",
// sorted, for a major version of Proxmox.
func CloudController(major int) []string {
	if major >= 9 {
		return []string{"Sys.Audit", "VM.Audit", "VM.GuestAgent.Audit"}
	}
	// On 8 only VM.Monitor may ask the guest agent, and it may also run commands
	// in every guest. The controller does without, as it takes kubelets' addresses.
	return []string{"Sys.Audit", "VM.Audit"}
}
