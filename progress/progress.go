// Package progress is how long-running calls say what they are doing.
//
// The library never prints. Calls that take a while accept a [Func] as their
// OnEvent option; use this package to draw or log what they report.
package progress

import (
	"cmp"
	"fmt"
	"sync"
)

// State says where an event's subject stands.
type State string

// The states of a subject. A subject that is Done may start Working again.
const (
	Working State = "working"
	Done    State = "done"
	Failed  State = "failed"
	// Warning leaves the subject's state as it was.
	Warning State = "warning"
)

// Step names a stage of an operation, for programs. Each package lists its own.
type Step string

// Event is one piece of news about one subject. It never holds a secret.
type Event struct {
	// Subject is a node, a claim as namespace/name, an add-on, or the like.
	Subject string `json:"subject"`
	State   State  `json:"state"`
	// Step is empty for news that belongs to no stage.
	Step Step `json:"step,omitempty"`
	// Bytes counts what a transfer has done, of TotalBytes if that is known.
	Bytes      int64 `json:"bytes,omitempty"`
	TotalBytes int64 `json:"totalBytes,omitempty"`
	// Message is for people; its wording may change.
	Message string `json:"message"`
}

// String returns the event as a log line.
func (e Event) String() string {
	if e.State == Warning || e.State == Failed {
		return fmt.Sprintf("%s: %s: %s", e.Subject, e.State, e.Message)
	}
	return e.Subject + ": " + e.Message
}

// Func receives events, one at a time. It should return quickly, because the
// work waits for it. A nil Func discards them.
type Func func(Event)

// Report sends f an event whose message is formatted as by [fmt.Sprintf].
func (f Func) Report(subject string, state State, format string, args ...any) {
	if f != nil {
		f(Event{Subject: subject, State: state, Message: fmt.Sprintf(format, args...)})
	}
}

// In returns a Func that passes events on to f as part of step, unless they
// name a step already.
func (f Func) In(step Step) Func {
	if f == nil {
		return nil
	}
	return func(e Event) {
		e.Step = cmp.Or(e.Step, step)
		f(e)
	}
}

// Serialized returns a Func that many goroutines may call, and that calls f
// from one of them at a time.
func (f Func) Serialized() Func {
	if f == nil {
		return nil
	}
	var mu sync.Mutex
	return func(e Event) {
		mu.Lock()
		defer mu.Unlock()
		f(e)
	}
}
