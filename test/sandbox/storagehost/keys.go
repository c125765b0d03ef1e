package storagehost

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

const (
	clientKeyFile  = "id_ed25519"
	knownHostsFile = "known_hosts"
	sshConfigFile  = "ssh_config"
)

func newKey(path string) (ssh.Signer, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(path, pem.EncodeToMemory(block), 0o600); err != nil {
		return nil, err
	}
	return ssh.NewSignerFromKey(key)
}

func readKey(path string) (ssh.Signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ssh.ParsePrivateKey(data)
}

// keyLine returns a key as authorized_keys and known_hosts spell it.
func keyLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

func writeSSHConfig(dir string, endpoints map[string]endpoint, addresses map[string]string) error {
	var config, known strings.Builder
	for _, name := range slices.Sorted(maps.Keys(endpoints)) {
		at := endpoints[name]
		fmt.Fprintf(&config, "Host %s\n", strings.TrimSpace(name+" "+addresses[name]))
		fmt.Fprintf(&config, "  HostName %s\n  Port %d\n  User %s\n  HostKeyAlias %s\n", loopback, at.Port, at.User, name)
		fmt.Fprintf(&known, "%s %s\n", name, at.HostKey)
	}
	// OpenSSH's default key exchange is slow under emulation.
	fmt.Fprintf(&config, `Host *
  IdentityFile "%s"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile "%s"
  StrictHostKeyChecking yes
  KexAlgorithms curve25519-sha256
`, filepath.Join(dir, clientKeyFile), filepath.Join(dir, knownHostsFile))
	if err := os.WriteFile(filepath.Join(dir, knownHostsFile), []byte(known.String()), 0o600); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, sshConfigFile), []byte(config.String()), 0o600)
}
