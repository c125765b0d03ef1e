// Package dns keeps the A and AAAA records of a cluster's API endpoint.
//
// It touches only records that it made. Before it adds an address it writes a
// TXT record at _kubepve.NAME that claims this address for the cluster, and it
// deletes a claim only after the address. A run that is killed at any point is
// therefore finished by the next one, with nothing stored outside the zone.
package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/libdns/libdns"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
)

// Provider is a DNS service. Nearly every libdns provider is one.
type Provider interface {
	libdns.RecordGetter
	libdns.RecordAppender
	libdns.RecordSetter
	libdns.RecordDeleter
}

// FromSpec returns the built-in provider that d names. It reads the provider's
// secret through the lookup, and does not connect yet.
func FromSpec(d spec.DNS, lookup spec.Lookup) (Provider, error) {
	switch {
	case d.DigitalOcean != nil:
		token, err := d.DigitalOcean.Token.Resolve(lookup)
		if err != nil {
			return nil, fmt.Errorf("the DigitalOcean token: %w", err)
		}
		return newDigitalOcean(d.DigitalOcean.URL, token)
	case d.RFC2136 != nil:
		key, err := d.RFC2136.Key.Resolve(lookup)
		if err != nil {
			return nil, fmt.Errorf("the TSIG key: %w", err)
		}
		return newNameServer(*d.RFC2136, key)
	default:
		return nil, errors.New("the endpoint's DNS provider is custom, which only a Go program can supply; use digitalOcean or rfc2136")
	}
}

// Endpoint is a name and the addresses that it should have.
type Endpoint struct {
	// Zone holds Host, which is a full name such as k8s.example.com.
	Zone, Host string
	// Owner tells this cluster's records from all others. Use the cluster's ID.
	Owner string
	// TTL is 30 seconds if it is zero.
	TTL       time.Duration
	Addresses []netip.Addr
}

// ConflictError reports that records which the cluster did not make hold its endpoint's name.
type ConflictError struct {
	Host string
	// Records describes each, as in "A 192.0.2.1".
	Records []string
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%s has DNS records that this cluster did not make: %s; delete them, or give the endpoint another name",
		e.Host, strings.Join(e.Records, ", "))
}

// Plan returns what [Apply] would do, and changes nothing. It fails with a
// [*ConflictError] if the name is an alias, is claimed by another cluster, or
// has an address that is neither this cluster's nor wanted. A wanted address
// that someone else added is left as theirs.
func Plan(ctx context.Context, p Provider, e Endpoint) ([]change.Step, error) {
	edits, err := plan(ctx, p, e, (*observed).converge)
	return stepsOf(edits), err
}

// Apply gives the name exactly the endpoint's addresses, and adds before it
// deletes, so that the name always resolves. It returns the steps that it
// finished, also when it fails. It is safe to repeat.
func Apply(ctx context.Context, p Provider, e Endpoint) ([]change.Step, error) {
	edits, err := plan(ctx, p, e, (*observed).converge)
	if err != nil {
		return nil, err
	}
	return run(ctx, edits)
}

// PlanRemove returns what [Remove] would do, and changes nothing.
func PlanRemove(ctx context.Context, p Provider, e Endpoint) ([]change.Step, error) {
	edits, err := plan(ctx, p, e, (*observed).withdraw)
	return stepsOf(edits), err
}

// Remove deletes all records that were made for the endpoint's owner under its
// name, whatever else is there. It returns the steps that it finished, also
// when it fails. It is safe to repeat.
func Remove(ctx context.Context, p Provider, e Endpoint) ([]change.Step, error) {
	edits, err := plan(ctx, p, e, (*observed).withdraw)
	if err != nil {
		return nil, err
	}
	return run(ctx, edits)
}

func plan(ctx context.Context, p Provider, e Endpoint, decide func(*observed) ([]edit, error)) ([]edit, error) {
	o, err := observe(ctx, p, e)
	if err != nil {
		return nil, err
	}
	return decide(o)
}

// edit is a step with the calls that carry it out, in order.
type edit struct {
	step  change.Step
	calls []func(context.Context) error
}

func stepsOf(edits []edit) []change.Step {
	var steps []change.Step
	for _, e := range edits {
		steps = append(steps, e.step)
	}
	return steps
}

func run(ctx context.Context, edits []edit) ([]change.Step, error) {
	for i, e := range edits {
		for _, call := range e.calls {
			if err := call(ctx); err != nil {
				return stepsOf(edits[:i]), fmt.Errorf("%s the DNS record %s: %w", e.step.Action, e.step.Name, err)
			}
		}
	}
	return stepsOf(edits), nil
}
