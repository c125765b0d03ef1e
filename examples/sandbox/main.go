// Sandbox runs a simulated Proxmox VE cluster on loopback, with real
// Kubernetes and real storage behind it. See docs/sandbox.md.
//
//	sandbox serve --dir DIR [--storage dir|lvmthin] [--proxmox 8|9]
//	sandbox write --dir DIR NAMESPACE/PVC
//	sandbox read  --dir DIR --bytes N NAMESPACE/PVC
package main

import (
	"os"

	"github.com/kubepve/kubepve/test/sandbox/sandboxcmd"
)

func main() { os.Exit(sandboxcmd.Main()) }
