//go:build unix

package host

import (
	"os/exec"
	"syscall"
)

const canShareConnections = true

// detach takes a command away from the terminal. Ctrl-C then does not reach
// it, and the ssh of a jump host, which ignores our flags, cannot prompt.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
