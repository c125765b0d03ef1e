package plan

import (
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
)

// Has reports whether the plan has a step for an object.
func (p *Plan) Has(kind change.Kind, name string) bool {
	return slices.ContainsFunc(p.Steps, change.Step{Kind: kind, Name: name}.SameObject)
}

// Portable returns the steps of an apply as every machine plans them, with any token.
func (p *Plan) Portable() (steps []change.Step) {
	for _, step := range p.Steps {
		switch n := p.seen.Node(step.Name); {
		case step.Kind == change.Secrets:
			step.Name = "" // a path
		case step.Kind == change.DNS && p.Steps[0].Kind == change.Secrets:
			step.Fields = nil // their owner is a stand-in, until the cluster has its ID
		case step.Kind == change.Volume:
			// Only a token that may delete disks sees which are gone. The step of their record stands for them.
			continue
		case step.Kind == change.Node && n != nil:
			// A new VM gets as much from the old one as the token may give it.
			step.Summary = strings.TrimSuffix(step.Summary, describeExtras(n))
		}
		steps = append(steps, step)
	}
	return steps
}
