// Package repohost runs real SFTP and S3 servers on loopback, for tests of backups.
// Clients reach each through a [Relay], which can fail as a network does.
package repohost

import (
	"io"
	"net"
	"sync"
	"testing"
)

// Relay forwards TCP to a server. It is safe for concurrent use.
type Relay struct {
	// Address is where clients connect, as 127.0.0.1:PORT.
	Address string

	mu          sync.Mutex
	open        map[net.Conn]bool
	unreachable bool
	// If it is above 0, the connections are cut once this many bytes have passed.
	cutAfter int64
	cuts     int
}

func newRelay(tb testing.TB, server string) *Relay {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	r := &Relay{Address: listener.Addr().String(), open: map[net.Conn]bool{}}
	tb.Cleanup(func() {
		_ = listener.Close()
		r.SetReachable(false)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.forward(client, server)
		}
	}()
	return r
}

// Cut ends every open connection. New ones work.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut()
}

// CutAfter calls Cut once, when so many more bytes have passed in either direction.
func (r *Relay) CutAfter(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cutAfter = bytes
}

// Cuts counts the connections that were cut, so that a test can tell that its fault happened.
func (r *Relay) Cuts() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cuts
}

// SetReachable with false cuts every connection, and closes each new one at once. The
// port stays taken, so that a client never reaches another test's server.
func (r *Relay) SetReachable(reachable bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unreachable = !reachable; r.unreachable {
		r.cut()
	}
}

func (r *Relay) cut() {
	for client := range r.open {
		_ = client.Close()
	}
	r.cuts += len(r.open)
	clear(r.open)
}

func (r *Relay) forward(client net.Conn, address string) {
	defer client.Close()
	if !r.admit(client) {
		return
	}
	defer r.forget(client)
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, io.TeeReader(client, meter{r}))
		_ = server.Close()
	}()
	_, _ = io.Copy(client, io.TeeReader(server, meter{r}))
}

func (r *Relay) admit(client net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.unreachable {
		r.open[client] = true
	}
	return !r.unreachable
}

func (r *Relay) forget(client net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, client)
}

// meter counts bytes towards a cut.
type meter struct{ *Relay }

func (m meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cutAfter > 0 {
		if m.cutAfter -= int64(len(p)); m.cutAfter <= 0 {
			m.cut()
		}
	}
	return len(p), nil
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
