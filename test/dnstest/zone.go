// Package dnstest serves one DNS zone on loopback, through DigitalOcean's API
// and through dynamic updates, for tests of what is written to it.
package dnstest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Record is one record of a zone.
type Record struct {
	Name string // relative to the zone, or "@"
	Type string
	Data string
	TTL  int
	id   int
}

// Zone holds the records that its servers serve.
type Zone struct {
	name string

	mu      sync.Mutex
	records []Record
	lastID  int
	onWrite func() Fault
}

// Fault is what goes wrong with a write.
type Fault int

// The faults.
const (
	None      Fault = iota
	Reject          // the server fails before it changes anything
	LoseReply       // the change is made, and the connection is dropped
)

// NewZone returns a zone, such as example.com, with some records.
func NewZone(name string, records ...Record) *Zone {
	z := &Zone{name: name}
	z.Add(records...)
	return z
}

// Add adds records, as someone at the provider's console would.
func (z *Zone) Add(records ...Record) {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, r := range records {
		z.add(r)
	}
}

func (z *Zone) add(r Record) Record {
	z.lastID++
	r.id = z.lastID
	z.records = append(z.records, r)
	return r
}

// Lines returns the records, sorted, each as "name ttl type data".
func (z *Zone) Lines() []string {
	z.mu.Lock()
	defer z.mu.Unlock()
	var lines []string
	for _, r := range z.records {
		lines = append(lines, fmt.Sprintf("%s %d %s %s", r.Name, r.TTL, r.Type, r.Data))
	}
	slices.Sort(lines)
	return lines
}

// OnWrite sets a function that decides the fate of each later write. It must not use the zone.
func (z *Zone) OnWrite(decide func() Fault) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.onWrite = decide
}

func (z *Zone) nextFault() Fault {
	if z.onWrite == nil {
		return None
	}
	return z.onWrite()
}

func (z *Zone) relative(fqdn string) string {
	if fqdn = strings.ToLower(fqdn); fqdn == z.name+"." {
		return "@"
	}
	return strings.TrimSuffix(fqdn, "."+z.name+".")
}
