package dns

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/libdns/libdns"
	wire "github.com/miekg/dns"

	"github.com/kubepve/kubepve/cluster/spec"
)

// clockFudge is how many seconds the two clocks may differ, as RFC 8945 recommends.
const clockFudge = 300

// nameServer is a Provider for a server that takes dynamic updates (RFC 2136)
// signed with TSIG. Each write is one atomic update.
type nameServer struct {
	address, keyName, algorithm string
	// A function, so that printing the provider cannot reach the key.
	keys func() map[string]string
}

func newNameServer(config spec.RFC2136, key string) (Provider, error) {
	if _, err := base64.StdEncoding.DecodeString(key); err != nil {
		return nil, fmt.Errorf("the TSIG key %s is not base64; give only the secret, not a whole key file", config.KeyName)
	}
	s := nameServer{
		address: config.Server, keyName: wire.CanonicalName(config.KeyName),
		algorithm: wire.CanonicalName(cmp.Or(config.Algorithm, wire.HmacSHA256)),
	}
	if _, _, err := net.SplitHostPort(s.address); err != nil {
		s.address = net.JoinHostPort(s.address, "53")
	}
	s.keys = func() map[string]string { return map[string]string{s.keyName: key} }
	return s, nil
}

// GetRecords transfers the zone, which the key must be allowed to do. Planning uses recordsAt instead.
func (s nameServer) GetRecords(ctx context.Context, zone string) ([]libdns.Record, error) {
	conn, hangUp, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	transfer := wire.Transfer{Conn: conn, TsigSecret: s.keys(), ReadTimeout: requestTimeout}
	envelopes, err := transfer.In(s.sign(new(wire.Msg).SetAxfr(wire.Fqdn(zone))), s.address)
	if err != nil {
		return nil, s.failed(ctx, err)
	}
	var records []libdns.Record
	for envelope := range envelopes {
		err = cmp.Or(err, envelope.Error)
		for _, rr := range envelope.RR {
			records = append(records, fromWire(rr, zone))
		}
	}
	if err != nil || len(records) == 0 {
		return nil, s.failed(ctx, fmt.Errorf("transfer the zone %s: %w", zone, cmp.Or(err, errors.New("it is empty"))))
	}
	return records[:len(records)-1], nil // a transfer ends by repeating the SOA record
}

// recordsAt returns the address, alias and text records of some names.
func (s nameServer) recordsAt(ctx context.Context, zone string, names ...string) ([]libdns.Record, error) {
	var records []libdns.Record
	for _, name := range names {
		name = libdns.AbsoluteName(name, wire.Fqdn(zone))
		// A query would be answered from a wildcard. An update that changes
		// nothing, and only requires the name to be in use, is not.
		probe := new(wire.Msg).SetUpdate(wire.Fqdn(zone))
		probe.NameUsed([]wire.RR{&wire.ANY{Hdr: wire.RR_Header{Name: name}}})
		reply, err := s.exchange(ctx, probe, wire.RcodeNameError)
		if err != nil {
			return nil, err
		}
		if reply.Rcode == wire.RcodeNameError {
			continue
		}
		for _, rrType := range []uint16{wire.TypeA, wire.TypeAAAA, wire.TypeCNAME, wire.TypeTXT} {
			answers, err := s.query(ctx, name, rrType)
			if err != nil {
				return nil, err
			}
			for _, rr := range answers {
				records = append(records, fromWire(rr, zone))
			}
		}
	}
	return records, nil
}

func (s nameServer) query(ctx context.Context, name string, rrType uint16) ([]wire.RR, error) {
	question := new(wire.Msg).SetQuestion(name, rrType)
	question.RecursionDesired = false
	reply, err := s.exchange(ctx, question, wire.RcodeNameError)
	if err != nil {
		return nil, err
	}
	if !reply.Authoritative {
		return nil, fmt.Errorf("the name server %s has no authority for %s; name the primary server of the zone that holds it", s.address, name)
	}
	// The answer for an alias goes on to the records of its target.
	return slices.DeleteFunc(reply.Answer, func(rr wire.RR) bool {
		return rr.Header().Rrtype != rrType || !strings.EqualFold(rr.Header().Name, name)
	}), nil
}

func (s nameServer) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return s.update(ctx, zone, records, (*wire.Msg).Insert)
}

func (s nameServer) SetRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return s.update(ctx, zone, records, (*wire.Msg).RemoveRRset, (*wire.Msg).Insert)
}

// DeleteRecords needs each record's type and value, and ignores its TTL, as the protocol does.
func (s nameServer) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return s.update(ctx, zone, records, (*wire.Msg).Remove)
}

func (s nameServer) update(ctx context.Context, zone string, records []libdns.Record, operations ...func(*wire.Msg, []wire.RR)) ([]libdns.Record, error) {
	rrs := make([]wire.RR, len(records))
	for i, record := range records {
		var err error
		if rrs[i], err = toWire(record.RR(), zone); err != nil {
			return nil, err
		}
	}
	message := new(wire.Msg).SetUpdate(wire.Fqdn(zone))
	for _, operation := range operations {
		operation(message, rrs)
	}
	if _, err := s.exchange(ctx, message); err != nil {
		return nil, err
	}
	return records, nil
}

// exchange sends a signed message, and returns a signed reply of success or of a tolerated code.
func (s nameServer) exchange(ctx context.Context, message *wire.Msg, tolerated ...int) (*wire.Msg, error) {
	conn, hangUp, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	client := wire.Client{Net: "tcp", Timeout: requestTimeout, TsigSecret: s.keys()}
	reply, _, err := client.ExchangeWithConnContext(ctx, s.sign(message), conn)
	switch {
	case reply != nil && reply.Rcode != wire.RcodeSuccess && !slices.Contains(tolerated, reply.Rcode):
		return nil, s.refusal(message.Question[0].Name, reply)
	case err != nil:
		return nil, s.failed(ctx, err)
	case reply.IsTsig() == nil:
		return nil, fmt.Errorf("the name server %s did not sign its reply; check that it has the key %s", s.address, s.keyName)
	}
	return reply, nil
}

func (s nameServer) sign(message *wire.Msg) *wire.Msg {
	return message.SetTsig(s.keyName, s.algorithm, clockFudge, time.Now().Unix())
}

// dial returns a connection that is also closed when ctx ends, which the DNS library does not watch.
func (s nameServer) dial(ctx context.Context) (conn *wire.Conn, hangUp func(), err error) {
	tcp, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, "tcp", s.address)
	if err != nil {
		return nil, nil, s.failed(ctx, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = tcp.Close() })
	return &wire.Conn{Conn: tcp}, func() { stop(); _ = tcp.Close() }, nil
}

func (s nameServer) failed(ctx context.Context, err error) error {
	return fmt.Errorf("the name server %s: %w", s.address, cmp.Or(ctx.Err(), err))
}

func (s nameServer) refusal(name string, reply *wire.Msg) error {
	code, advice := reply.Rcode, "see its log"
	if tsig := reply.IsTsig(); tsig != nil && tsig.Error != 0 {
		code = int(tsig.Error)
	}
	switch code {
	case wire.RcodeBadKey, wire.RcodeBadSig:
		advice = "check the name, algorithm and secret of the key " + s.keyName
	case wire.RcodeBadTime:
		advice = "its clock and this machine's differ by more than five minutes"
	case wire.RcodeNotAuth, wire.RcodeNotZone:
		advice = "check that it is the zone's primary server and has the key " + s.keyName
	case wire.RcodeRefused:
		advice = fmt.Sprintf("let the key %s update the endpoint's A and AAAA records, and TXT records at %s below it", s.keyName, claimLabel)
	}
	return fmt.Errorf("the name server %s answered %s for %s; %s", s.address, wire.RcodeToString[code], name, advice)
}

func toWire(rr libdns.RR, zone string) (wire.RR, error) {
	name, ttl := libdns.AbsoluteName(rr.Name, wire.Fqdn(zone)), uint32(rr.TTL/time.Second)
	if rr.Type == "" || rr.Data == "" {
		return nil, fmt.Errorf("the record %s needs a type and a value", name)
	}
	if rr.Type == "TXT" {
		return &wire.TXT{Hdr: wire.RR_Header{Name: name, Rrtype: wire.TypeTXT, Class: wire.ClassINET, Ttl: ttl}, Txt: []string{rr.Data}}, nil
	}
	return wire.NewRR(fmt.Sprintf("%s %d IN %s %s", name, ttl, rr.Type, rr.Data))
}

func fromWire(rr wire.RR, zone string) libdns.Record {
	header := rr.Header()
	data := strings.TrimPrefix(rr.String(), header.String())
	if txt, ok := rr.(*wire.TXT); ok {
		data = strings.Join(txt.Txt, "")
	}
	return typed(libdns.RR{
		Name: libdns.RelativeName(strings.ToLower(header.Name), strings.ToLower(zone)),
		Type: wire.TypeToString[header.Rrtype], TTL: time.Duration(header.Ttl) * time.Second, Data: data,
	})
}
