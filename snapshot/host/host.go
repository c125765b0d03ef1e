// Package host runs shell scripts on Proxmox hosts.
//
// Proxmox has no API call that snapshots a single volume, so snapshots run the
// storage's own commands. Use this package to say how the hosts are reached,
// and hand the [Connections] to package snapshot.
//
// A remote host is reached with the ssh program, so whatever "ssh pve1" uses
// applies: the agent, keys, ~/.ssh/config, jump hosts and known_hosts. Nothing
// is ever asked for; a host that needs a password or is not yet known is an
// error.
package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
)

// ErrUnreachable is wrapped by the error for a script that was not seen to
// start, because ssh or sudo failed.
var ErrUnreachable = errors.New("cannot run commands")

// A Runner runs scripts on one host. It is safe for concurrent use.
type Runner interface {
	// Run runs a POSIX shell script and returns its standard output, also
	// when it fails. The error then holds its standard error.
	//
	// A script runs whole or not at all. Cancelling ctx or losing the
	// connection ends the wait for it, and does not end the script.
	Run(ctx context.Context, script string) ([]byte, error)
}

// Connections reaches hosts by their Proxmox names, over one connection each.
// It is safe for concurrent use.
type Connections struct {
	settings

	mu      sync.Mutex
	remotes map[string]*remote
	sockets string // directory of the shared connections, made on first use
	closed  bool
}

// New returns connections to hosts. It connects to a host when that is first used.
func New(opts ...Option) (*Connections, error) {
	p := &Connections{settings: settings{addresses: map[string]address{}}, remotes: map[string]*remote{}}
	var problems []error
	for _, apply := range opts {
		problems = append(problems, apply(&p.settings))
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return p, nil
}

// Host returns the Runner for the Proxmox host of that name.
func (p *Connections) Host(name string) Runner {
	if !hostName.MatchString(name) {
		return refusal{fmt.Errorf("%w on %q: that is not the name of a host", ErrUnreachable, name)}
	}
	if name == p.local {
		return local{name: name, shell: p.shell()}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return refusal{fmt.Errorf("%w on %s: the pool is closed", ErrUnreachable, name)}
	}
	if p.remotes[name] == nil {
		p.remotes[name] = newRemote(name, &p.settings, p.newSocket())
	}
	return p.remotes[name]
}

// Close ends the connections, each when its running scripts have finished.
func (p *Connections) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, r := range p.remotes {
		r.close()
	}
	if p.sockets == "" {
		return nil
	}
	return os.RemoveAll(p.sockets)
}

// refusal is the Runner of a host that cannot be used.
type refusal struct{ err error }

func (r refusal) Run(context.Context, string) ([]byte, error) { return nil, r.err }
