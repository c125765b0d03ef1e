package dnstest

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// ServeUpdates answers queries, transfers and RFC 2136 updates for the zone on
// a loopback TCP port. Every message must be signed with the base64 TSIG key.
func (z *Zone) ServeUpdates(keyName, key string) (address string, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	started := make(chan struct{})
	server := &dns.Server{
		Listener: listener, Handler: dns.HandlerFunc(z.serveDNS),
		TsigSecret:        map[string]string{dns.CanonicalName(keyName): key},
		MsgAcceptFunc:     func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept },
		NotifyStartedFunc: func() { close(started) },
	}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	return listener.Addr().String(), func() { _ = server.Shutdown() }, nil
}

func (z *Zone) serveDNS(w dns.ResponseWriter, request *dns.Msg) {
	z.mu.Lock()
	defer z.mu.Unlock()
	reply, tsig := new(dns.Msg).SetReply(request), request.IsTsig()
	if tsig == nil || len(request.Question) != 1 {
		_ = w.WriteMsg(reply.SetRcode(request, dns.RcodeRefused))
		return
	}
	reply.SetTsig(tsig.Hdr.Name, tsig.Algorithm, tsig.Fudge, time.Now().Unix())
	switch question := request.Question[0]; {
	case w.TsigStatus() != nil:
		reply.Rcode, reply.IsTsig().Error = dns.RcodeNotAuth, dns.RcodeBadSig
	case request.Opcode == dns.OpcodeUpdate && z.relative(question.Name) != "@":
		reply.Rcode = dns.RcodeNotAuth
	case request.Opcode == dns.OpcodeUpdate:
		var fault Fault
		if reply.Rcode, fault = z.update(request); fault == LoseReply {
			_ = w.Close()
			return
		}
	case question.Qtype == dns.TypeAXFR:
		reply.Answer = z.transfer()
	default:
		reply.Authoritative, reply.Answer = true, z.lookUp(question)
	}
	_ = w.WriteMsg(reply)
}

func (z *Zone) inUse(name string) bool {
	return slices.ContainsFunc(z.records, func(r Record) bool { return r.Name == name })
}

func (z *Zone) lookUp(question dns.Question) []dns.RR {
	name := z.relative(question.Name)
	if !z.inUse(name) && !slices.ContainsFunc(z.records, func(r Record) bool { return strings.HasSuffix(r.Name, "."+name) }) {
		name = "*"
	}
	var answers []dns.RR
	for _, r := range z.records {
		if r.Name == name && (r.Type == dns.TypeToString[question.Qtype] || r.Type == "CNAME") {
			answers = append(answers, r.rr(question.Name))
		}
	}
	return answers
}

func (z *Zone) transfer() []dns.RR {
	apex := z.name + "."
	soa := Record{Type: "SOA", Data: "ns." + apex + " admin." + apex + " 1 60 60 60 60"}.rr(apex)
	answers := []dns.RR{soa}
	for _, r := range z.records {
		answers = append(answers, r.rr(strings.TrimPrefix(r.Name+"."+apex, "@.")))
	}
	return append(answers, soa)
}

func (r Record) rr(owner string) dns.RR {
	rr, err := dns.NewRR(fmt.Sprintf("%s %d IN %s %s", owner, r.TTL, r.Type, r.Data))
	if err != nil {
		panic(fmt.Sprintf("dnstest: the record %+v: %v", r, err))
	}
	return rr
}

// update follows RFC 2136, with "name is in use" as the only prerequisite.
func (z *Zone) update(request *dns.Msg) (rcode int, fault Fault) {
	for _, prerequisite := range request.Answer {
		if h := prerequisite.Header(); h.Class != dns.ClassANY || h.Rrtype != dns.TypeANY {
			return dns.RcodeNotImplemented, None
		} else if !z.inUse(z.relative(h.Name)) {
			return dns.RcodeNameError, None
		}
	}
	if len(request.Ns) == 0 {
		return dns.RcodeSuccess, None
	}
	if fault = z.nextFault(); fault == Reject {
		return dns.RcodeServerFailure, fault
	}
	for _, rr := range request.Ns {
		h := rr.Header()
		name, rrType := z.relative(h.Name), dns.TypeToString[h.Rrtype]
		data := strings.Trim(strings.TrimPrefix(rr.String(), h.String()), `"`)
		z.records = slices.DeleteFunc(z.records, func(r Record) bool {
			return r.Name == name && r.Type == rrType && (h.Class == dns.ClassANY || r.Data == data)
		})
		if h.Class != dns.ClassINET {
			continue
		}
		z.add(Record{Name: name, Type: rrType, Data: data})
		// The records of one name and type share the TTL that was given last.
		for i, r := range z.records {
			if r.Name == name && r.Type == rrType {
				z.records[i].TTL = int(h.Ttl)
			}
		}
	}
	return dns.RcodeSuccess, fault
}
