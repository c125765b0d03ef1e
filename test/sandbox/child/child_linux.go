package child

import "syscall"

// endWithParent also keeps a terminal's Ctrl-C from reaching the child, which
// must outlive the clean-up that the signal starts.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
