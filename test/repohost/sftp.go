package repohost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/sandbox/storagehost"
	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

// SFTPServer is OpenSSH with its sftp subsystem.
type SFTPServer struct {
	*Relay
	// URL is sftp://USER@127.0.0.1:PORT followed by Dir, an empty directory on this machine.
	URL, User, Dir string
	// These are files. The config names the other two.
	SSHConfig, Key, KnownHosts string
}

// SFTP starts a server that ends with the test.
func SFTP(tb testing.TB) SFTPServer {
	tb.Helper()
	testenv.Slow(tb)
	home := tb.TempDir()
	hosts, err := storagehost.Start(tb.Context(), storagehost.Options{Dir: filepath.Join(home, "server"), Hosts: []string{"sftp"}})
	if errors.Is(err, tools.ErrMissing) {
		testenv.Missing(tb, err)
	}
	must(tb, err)
	tb.Cleanup(func() { _ = hosts.Close() })

	login := hosts.Login("sftp")
	s := SFTPServer{
		Relay: newRelay(tb, login.Address.String()), User: login.User, Dir: filepath.Join(home, "repository"),
		SSHConfig: filepath.Join(home, "ssh_config"), Key: login.KeyFile, KnownHosts: filepath.Join(home, "known_hosts"),
	}
	s.URL = "sftp://" + s.User + "@" + s.Address + s.Dir
	ip, port, _ := strings.Cut(s.Address, ":")
	must(tb, errors.Join(
		os.Mkdir(s.Dir, 0o700),
		os.WriteFile(s.KnownHosts, fmt.Appendf(nil, "[%s]:%s %s\n", ip, port, login.HostKey), 0o600),
		os.WriteFile(s.SSHConfig, fmt.Appendf(nil, sshConfig, ip, port, s.User, s.Key, s.KnownHosts), 0o600),
	))
	return s
}

const sshConfig = `Host %s
  Port %s
  User %s
  IdentityFile "%s"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile "%s"
  StrictHostKeyChecking yes
`
