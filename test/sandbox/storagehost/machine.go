package storagehost

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

const loopback = "127.0.0.1"

// endpoint is where a host's SSH server listens.
type endpoint struct {
	Port    int
	User    string
	HostKey string
}

// A bootFunc starts a host that keeps its files in dir and admits one key.
type bootFunc func(ctx context.Context, dir string, port int, client ssh.PublicKey) (*process, endpoint, error)

// machine is one host, and this process's connection to it.
type machine struct {
	name     string
	endpoint endpoint
	key      ssh.Signer
	server   *process // nil if another process runs the host

	mu     sync.Mutex
	client *ssh.Client

	holding sync.Mutex
	held    map[string]release
}

func (m *machine) start(ctx context.Context, dir string, boot bootFunc, key ssh.Signer) error {
	m.key = key
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Neither server can be handed a socket, and another process may take a
	// free port before the server binds it.
	for attempt := 1; ; attempt++ {
		port, err := freePort()
		if err != nil {
			return err
		}
		m.server, m.endpoint, err = boot(ctx, dir, port, key.PublicKey())
		if err == nil || attempt == 3 || !portTaken(err) {
			return err
		}
	}
}

func portTaken(err error) bool {
	return strings.Contains(err.Error(), "Address already in use") ||
		strings.Contains(err.Error(), "Could not set up host forwarding")
}

// freePort returns a loopback port that nothing listened on a moment ago.
func freePort() (int, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

func (m *machine) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.client != nil {
		_ = m.client.Close() // The host may be gone already.
	}
	if m.server != nil {
		m.server.Kill()
	}
}

func (m *machine) session() (*ssh.Session, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.client == nil {
		hostKey, _, _, _, err := ssh.ParseAuthorizedKey([]byte(m.endpoint.HostKey))
		if err != nil {
			return nil, fmt.Errorf("host key of %s: %w", m.name, err)
		}
		m.client, err = ssh.Dial("tcp", net.JoinHostPort(loopback, strconv.Itoa(m.endpoint.Port)), &ssh.ClientConfig{
			User:            m.endpoint.User,
			Auth:            []ssh.AuthMethod{ssh.PublicKeys(m.key)},
			HostKeyCallback: ssh.FixedHostKey(hostKey),
		})
		if err != nil {
			return nil, fmt.Errorf("connecting to %s: %w", m.name, err)
		}
	}
	return m.client.NewSession()
}

func (h *Hosts) machine(name string) (*machine, error) {
	m, ok := h.hosts[name]
	if !ok {
		return nil, fmt.Errorf("there is no storage host %q", name)
	}
	return m, nil
}

// Run runs a shell script on a host, stopping at its first failing command,
// and returns its standard output. stdin may be nil.
func (h *Hosts) Run(ctx context.Context, host, script string, stdin io.Reader) ([]byte, error) {
	m, err := h.machine(host)
	if err != nil {
		return nil, err
	}
	session, err := m.session()
	if err != nil {
		return nil, err
	}
	defer session.Close()

	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = stdin, &stdout, &stderr
	done := make(chan error, 1)
	go func() { done <- session.Run("set -e\n" + script) }()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("on %s: %w", host, ctx.Err())
	case err = <-done:
	}
	if err != nil {
		return stdout.Bytes(), fmt.Errorf("on %s: %s (%w)", host, strings.TrimSpace(stderr.String()), err)
	}
	return stdout.Bytes(), nil
}
