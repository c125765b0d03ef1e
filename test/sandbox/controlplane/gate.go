package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// A Gate makes one API server look like several that come and go, by
// forwarding TCP from a changing set of loopback addresses.
type Gate struct {
	backend string

	mu   sync.Mutex
	open map[netip.AddrPort]func() // nil once closed
}

// NewGate returns a gate in front of backend that listens nowhere yet.
func NewGate(backend netip.AddrPort) *Gate {
	return &Gate{backend: backend.String(), open: map[netip.AddrPort]func(){}}
}

// Set makes the gate listen on exactly these addresses, and cuts the
// connections that came in through any other.
func (g *Gate) Set(addresses ...netip.AddrPort) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open == nil {
		return nil
	}
	for address, shut := range g.open {
		if !slices.Contains(addresses, address) {
			shut()
			delete(g.open, address)
		}
	}
	var errs []error
	for _, address := range addresses {
		if g.open[address] == nil {
			errs = append(errs, g.listen(address))
		}
	}
	return errors.Join(errs...)
}

// Close shuts every address for good.
func (g *Gate) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, shut := range g.open {
		shut()
	}
	g.open = nil
}

func (g *Gate) listen(address netip.AddrPort) error {
	if !address.Addr().IsLoopback() {
		return fmt.Errorf("%s is not a loopback address", address)
	}
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	g.open[address] = func() {
		_ = listener.Close()
		cancel()
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go g.forward(ctx, conn)
		}
	}()
	return nil
}

func (g *Gate) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", g.backend)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		hangUp()
	}
	go pump(server, client)
	go pump(client, server)
	<-ctx.Done()
}
