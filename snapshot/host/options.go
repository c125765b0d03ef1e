package host

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// An Option configures [Connections]. One that is given an empty string does nothing.
type Option func(*settings) error

type settings struct {
	addresses map[string]address
	user      string
	local     string
	sudo      bool
	sshFlags  []string
}

// shell is the command that reads a script from standard input. It is all
// that a remote login shell ever parses, and it never varies with the input.
func (s *settings) shell() []string {
	if s.sudo {
		return []string{"sudo", "-n", "/bin/sh", "-s"}
	}
	return []string{"/bin/sh", "-s"}
}

// WithAddress reaches the named host at [user@]host[:port] instead of by its
// name. The host part may be an alias from the SSH config.
func WithAddress(name, addr string) Option {
	return func(s *settings) error {
		if addr == "" {
			return nil
		}
		parsed, ok := parseAddress(addr)
		if !ok {
			return fmt.Errorf("the address %q of host %s is not of the form [user@]host[:port]", addr, name)
		}
		s.addresses[name] = parsed
		return nil
	}
}

// WithUser logs in as that user, except where an address names another.
// Without it, the SSH config decides.
func WithUser(name string) Option {
	return func(s *settings) error {
		if name != "" && !userName.MatchString(name) {
			return fmt.Errorf("%q is not the name of an SSH user", name)
		}
		s.user = name
		return nil
	}
}

// WithSSHConfig reads that file instead of the user's and the system's SSH config.
func WithSSHConfig(path string) Option { return withFile("SSH config", path, "-F", path) }

// WithIdentityFile offers that private key first.
func WithIdentityFile(path string) Option { return withFile("SSH key", path, "-i", path) }

// WithKnownHosts verifies hosts against that file instead of the user's.
func WithKnownHosts(path string) Option {
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`).Replace(path)
	return withFile("known hosts", path, "-o", `UserKnownHostsFile="`+quoted+`"`, "-o", "StrictHostKeyChecking=yes")
}

// withFile looks for the file itself, because ssh passes over most missing ones.
func withFile(what, path string, flags ...string) Option {
	return func(s *settings) error {
		if path == "" {
			return nil
		}
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		s.sshFlags = append(s.sshFlags, flags...)
		return nil
	}
}

// WithSudo runs scripts through sudo, which must not need a password.
func WithSudo() Option {
	return func(s *settings) error {
		s.sudo = true
		return nil
	}
}

// WithLocal says that this machine is the named host, so that its scripts run
// without SSH. Other hosts are reached as before.
func WithLocal(name string) Option {
	return func(s *settings) error {
		s.local = name
		return nil
	}
}

// These admit nothing that ssh could take for an option, or that could become
// shell syntax in a ProxyCommand.
var (
	hostName = regexp.MustCompile(`^\w[\w.-]*$`)
	userName = regexp.MustCompile(`^\w[\w.@-]*$`)
)

type address struct{ user, host, port string }

func parseAddress(s string) (address, bool) {
	var a address
	if at := strings.LastIndex(s, "@"); at >= 0 {
		if a.user, s = s[:at], s[at+1:]; !userName.MatchString(a.user) {
			return address{}, false
		}
	}
	a.host = s
	if host, port, err := net.SplitHostPort(s); err == nil {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return address{}, false
		}
		a.host, a.port = host, port
	} else if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		a.host = s[1 : len(s)-1]
	}
	if ip, err := netip.ParseAddr(a.host); err == nil {
		return a, ip.Zone() == "" || hostName.MatchString(ip.Zone())
	}
	return a, hostName.MatchString(a.host)
}
