//go:build !unix

package host

import "os/exec"

// OpenSSH for Windows has no connection sharing.
const canShareConnections = false

func detach(*exec.Cmd) {}
