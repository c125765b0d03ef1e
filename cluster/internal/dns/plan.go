package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/libdns/libdns"

	"github.com/kubepve/kubepve/cluster/change"
)

const defaultTTL = 30 * time.Second

var ownerSyntax = regexp.MustCompile(`^[\w.+/=-]{1,128}$`)

// nameGetter is a provider that can read single names, and so needs no right to list the zone.
type nameGetter interface {
	recordsAt(ctx context.Context, zone string, names ...string) ([]libdns.Record, error)
}

// observed is what a zone holds for one endpoint.
type observed struct {
	Endpoint // in canonical form: Zone has its final dot, and Addresses are sorted
	provider Provider
	// name and claimName are relative to the zone.
	name, claimName string

	records map[netip.Addr][]libdns.Record // the A and AAAA records, whoever made them
	claims  map[netip.Addr][]libdns.Record // the owner's claims
	foreign []string                       // an alias, and other owners' claims
}

func newObserved(p Provider, e Endpoint) (*observed, error) {
	zone, host := strings.ToLower(strings.TrimSuffix(e.Zone, ".")), strings.ToLower(strings.TrimSuffix(e.Host, "."))
	o := &observed{
		Endpoint: Endpoint{Zone: zone + ".", Host: host, Owner: e.Owner, TTL: cmp.Or(e.TTL, defaultTTL).Truncate(time.Second)},
		provider: p, name: libdns.RelativeName(host, zone), claimName: libdns.RelativeName(claimLabel+"."+host, zone),
		records: map[netip.Addr][]libdns.Record{}, claims: map[netip.Addr][]libdns.Record{},
	}
	switch {
	case zone == "" || (host != zone && !strings.HasSuffix(host, "."+zone)):
		return nil, fmt.Errorf("the endpoint %q is not a name in the DNS zone %q", e.Host, e.Zone)
	case !ownerSyntax.MatchString(e.Owner):
		return nil, fmt.Errorf("the owner of the DNS records of %s must be a short ID without spaces or commas; got %q", host, e.Owner)
	case o.TTL < time.Second:
		return nil, fmt.Errorf("the TTL of the DNS records of %s must be at least a second", host)
	}
	for _, addr := range e.Addresses {
		if !addr.IsValid() || addr.Zone() != "" {
			return nil, fmt.Errorf("%s cannot have the address %q", host, addr)
		}
		o.Addresses = append(o.Addresses, addr.Unmap())
	}
	slices.SortFunc(o.Addresses, netip.Addr.Compare)
	o.Addresses = slices.Compact(o.Addresses)
	return o, nil
}

func observe(ctx context.Context, p Provider, e Endpoint) (*observed, error) {
	o, err := newObserved(p, e)
	if err != nil {
		return nil, err
	}
	var records []libdns.Record
	if getter, ok := p.(nameGetter); ok {
		records, err = getter.recordsAt(ctx, o.Zone, o.name, o.claimName)
	} else {
		records, err = p.GetRecords(ctx, o.Zone)
	}
	for i := 0; err == nil && i < len(records); i++ {
		err = o.add(records[i])
	}
	if err != nil {
		return nil, fmt.Errorf("read the DNS records of %s: %w", o.Host, err)
	}
	return o, nil
}

func (o *observed) add(record libdns.Record) error {
	rr := record.RR()
	switch name := strings.ToLower(cmp.Or(rr.Name, "@")); {
	case name == o.name && (rr.Type == "A" || rr.Type == "AAAA"):
		addr, err := netip.ParseAddr(rr.Data)
		if err != nil {
			return err
		}
		o.records[addr] = append(o.records[addr], record)
	case name == o.name && rr.Type == "CNAME":
		o.foreign = append(o.foreign, "CNAME "+rr.Data)
	case name == o.claimName && rr.Type == "TXT":
		switch c, err := parseClaim(rr.Data); {
		case errors.Is(err, errNoClaim):
		case err != nil:
			return err
		case c.owner == o.Owner:
			o.claims[c.address] = append(o.claims[c.address], record)
		default:
			o.foreign = append(o.foreign, fmt.Sprintf("TXT at %s.%s, with which the cluster %s claims %s", claimLabel, o.Host, c.owner, c.address))
		}
	}
	return nil
}

func sortedAddresses(m map[netip.Addr][]libdns.Record) []netip.Addr {
	return slices.SortedFunc(maps.Keys(m), netip.Addr.Compare)
}

func recordType(addr netip.Addr) string {
	if addr.Is4() {
		return "A"
	}
	return "AAAA"
}

// converge returns the edits that give the name its wanted addresses.
func (o *observed) converge() ([]edit, error) {
	conflicts := o.foreign
	for _, addr := range sortedAddresses(o.records) {
		if o.claims[addr] == nil && !slices.Contains(o.Addresses, addr) {
			conflicts = append(conflicts, recordType(addr)+" "+addr.String())
		}
	}
	if len(conflicts) > 0 {
		return nil, &ConflictError{Host: o.Host, Records: conflicts}
	}

	edits := slices.Concat(o.retime("A"), o.retime("AAAA"))
	for _, addr := range o.Addresses {
		if o.records[addr] == nil {
			edits = append(edits, o.create(addr))
		}
	}
	for _, addr := range sortedAddresses(o.claims) {
		if !slices.Contains(o.Addresses, addr) {
			edits = append(edits, o.delete(addr))
		}
	}
	return edits, nil
}

// withdraw returns the edits that remove all of the owner's records.
func (o *observed) withdraw() ([]edit, error) {
	var edits []edit
	for _, addr := range sortedAddresses(o.claims) {
		edits = append(edits, o.delete(addr))
	}
	return edits, nil
}

func (o *observed) create(addr netip.Addr) edit {
	e := o.edit(change.Create, recordType(addr)+" "+addr.String())
	e.step.Fields = []change.Field{{Path: "ttl", To: o.TTL.String()}}
	if o.claims[addr] == nil {
		e.calls = append(e.calls, o.call(o.provider.AppendRecords, libdns.TXT{Name: o.claimName, TTL: o.TTL, Text: claim{o.Owner, addr}.String()}))
	}
	e.calls = append(e.calls, o.call(o.provider.AppendRecords, libdns.Address{Name: o.name, TTL: o.TTL, IP: addr}))
	return e
}

func (o *observed) delete(addr netip.Addr) edit {
	e := o.edit(change.Delete, recordType(addr)+" "+addr.String())
	for _, record := range slices.Concat(o.records[addr], o.claims[addr]) {
		// An earlier edit may have changed the TTL, and zero matches any.
		rr := record.RR()
		rr.TTL = 0
		e.calls = append(e.calls, o.call(o.provider.DeleteRecords, rr))
	}
	return e
}

// retime changes the TTL of one type's records in place. They share it, so it
// stays as it is if any of them is someone else's.
func (o *observed) retime(rrType string) []edit {
	var set []libdns.Record
	stale := o.TTL
	for _, addr := range sortedAddresses(o.records) {
		if recordType(addr) != rrType {
			continue
		}
		if o.claims[addr] == nil {
			return nil
		}
		set = append(set, libdns.Address{Name: o.name, TTL: o.TTL, IP: addr})
		if ttl := o.records[addr][0].RR().TTL; ttl != o.TTL && slices.Contains(o.Addresses, addr) {
			stale = ttl
		}
	}
	if stale == o.TTL {
		return nil
	}
	e := o.edit(change.Update, rrType)
	e.step.Fields = []change.Field{{Path: "ttl", From: stale.String(), To: o.TTL.String()}}
	e.calls = append(e.calls, o.call(o.provider.SetRecords, set...))
	return []edit{e}
}

func (o *observed) edit(action change.Action, record string) edit {
	return edit{step: change.Step{Action: action, Kind: change.DNS, Name: o.Host + " " + record}}
}

type writeMethod func(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error)

func (o *observed) call(write writeMethod, records ...libdns.Record) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := write(ctx, o.Zone, records)
		return err
	}
}
