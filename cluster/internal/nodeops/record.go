package nodeops

import (
	"slices"
	"sync"

	"github.com/kubepve/kubepve/cluster/change"
)

// Record keeps track of how far a run has come. It is safe for concurrent use.
type Record struct {
	mu      sync.Mutex
	planned []change.Step
	result  change.Result
}

// Expect adds steps to those that can be begun and finished.
func (r *Record) Expect(steps ...change.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, step := range steps {
		if !slices.ContainsFunc(slices.Concat(r.planned, r.result.Unfinished, r.result.Done), step.SameObject) {
			r.planned = append(r.planned, step)
		}
	}
}

// Begin notes that work on an object has started.
func (r *Record) Begin(kind change.Kind, name string) {
	r.move(kind, name, &r.planned, &r.result.Unfinished)
}

// Finish notes that an object's step is done.
func (r *Record) Finish(kind change.Kind, name string) {
	r.Begin(kind, name)
	r.move(kind, name, &r.result.Unfinished, &r.result.Done)
}

func (r *Record) move(kind change.Kind, name string, from, to *[]change.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(*from, change.Step{Kind: kind, Name: name}.SameObject); i >= 0 {
		*to = append(*to, (*from)[i])
		*from = slices.Delete(*from, i, i+1)
	}
}

// Did notes steps that are done, whether or not they were expected.
func (r *Record) Did(steps ...change.Step) {
	r.Expect(steps...)
	for _, step := range steps {
		r.Finish(step.Kind, step.Name)
	}
}

// Result returns the record. No work may be under way.
func (r *Record) Result() *change.Result {
	return &change.Result{Done: append([]change.Step{}, r.result.Done...), Unfinished: r.result.Unfinished, Backup: r.result.Backup}
}
