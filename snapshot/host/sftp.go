package host

import (
	"context"
	"fmt"
	"os/exec"
)

// SFTP returns what makes an ssh command that speaks SFTP to [user@]host[:port] on its
// standard input and output. Of the options, those count that name files.
func SFTP(addr string, opts ...Option) (func() *exec.Cmd, error) {
	p, err := New(opts...)
	if err != nil {
		return nil, err
	}
	at, ok := parseAddress(addr)
	if !ok {
		return nil, fmt.Errorf("the address %q is not of the form [user@]host[:port]", addr)
	}
	r := newRemote(addr, &settings{addresses: map[string]address{addr: at}, sshFlags: p.sshFlags}, "")
	return func() *exec.Cmd {
		cmd := r.ssh(context.Background(), []string{"-s", "-o", "ControlMaster=no"}, "sftp")
		detach(cmd)
		return cmd
	}, nil
}
