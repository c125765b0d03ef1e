package proxmoxtest

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"
)

// Request is one request that the simulator received.
type Request struct {
	Method string
	// Path has no /api2/json. A slash within a volume's ID is written as %2F.
	Path string
	// Params are those of the query and the body.
	Params url.Values
	// Token is the ID that the request gave, without the secret.
	Token string
	// Status is 0 until the request is answered.
	Status int
}

// IsWrite reports whether the request asks for a change.
func (r Request) IsWrite() bool { return r.Method != http.MethodGet }

// String returns the method and the path.
func (r Request) String() string { return r.Method + " " + r.Path }

// Requests returns the requests so far, in the order in which they arrived.
func (s *Simulator) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := make([]Request, len(s.requests))
	for i, r := range s.requests {
		requests[i] = *r
	}
	return requests
}

// ClearRequests forgets the requests so far.
func (s *Simulator) ClearRequests() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = nil
}

// Forever is the [Fault.Times] that keeps a fault until it is removed.
const Forever = -1

// Fault is something that goes wrong with chosen requests.
type Fault struct {
	// Method, Path and When choose the requests; each left zero allows any. Path
	// is a [path.Match] pattern, such as "/nodes/*/qemu".
	Method string
	Path   string
	When   func(Request) bool
	// Skip lets that many chosen requests pass first.
	Skip int
	// Times is how many requests it strikes. Zero means one.
	Times int

	// Delay, and then Before, hold the request up before it takes effect.
	Delay  time.Duration
	Before func(Request)
	// Status refuses the request with Message, and it has no effect.
	Status  int
	Message string
	// FailTask is the reason for which the request's task fails.
	FailTask string
	// After runs once the request has taken effect, before the reply.
	After func(Request)
	// LoseReply drops the connection in place of the reply.
	LoseReply bool
}

type armedFault struct {
	Fault
	seen int
}

// Inject arms a fault. If several choose one request, they all strike.
func (s *Simulator) Inject(fault Fault) (remove func()) {
	if _, err := path.Match(fault.Path, ""); err != nil {
		panic("proxmoxtest: bad pattern " + fault.Path)
	}
	armed := &armedFault{Fault: fault}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, armed)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = slices.DeleteFunc(s.faults, func(f *armedFault) bool { return f == armed })
	}
}

// receive logs a request and returns the faults that strike it.
func (s *Simulator) receive(r *Request) (striking []Fault, timing Timing) {
	request := *r
	s.mu.Lock()
	s.requests = append(s.requests, r)
	faults := slices.Clone(s.faults)
	s.mu.Unlock()

	faults = slices.DeleteFunc(faults, func(f *armedFault) bool { return !f.chooses(request) })

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range faults {
		if f.seen++; f.seen > f.Skip && (f.Times == Forever || f.seen <= f.Skip+max(f.Times, 1)) {
			striking = append(striking, f.Fault)
		}
	}
	return striking, s.timing
}

func (f *Fault) chooses(r Request) bool {
	matched, _ := path.Match(f.Path, r.Path) // Inject has checked the pattern.
	return (f.Method == "" || f.Method == r.Method) && (f.Path == "" || matched) && (f.When == nil || f.When(r))
}
