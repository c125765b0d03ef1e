package services

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/fence"
)

// Task is steps that are taken together, and how.
type Task struct {
	Steps []change.Step
	// Do returns the steps that it finished, on failure too. It sets its own
	// deadline, and its events have the steps' kind for their Step.
	Do func(context.Context, Clients) ([]change.Step, error)
}

// Planned is what a file's services need done.
type Planned struct {
	// Tokens can run as soon as the API is up. Addons follow them, in order.
	Tokens, Addons []Task
	Warnings       []string
	// Rights are what planning again and the tasks take.
	Rights []rights.Grant
}

// Steps returns the steps of tasks.
func Steps(tasks []Task) (steps []change.Step) {
	for _, task := range tasks {
		steps = append(steps, task.Steps...)
	}
	return steps
}

// planner gathers a plan, and every reason why there cannot be one.
type planner struct {
	*Observed
	file     *File
	plan     Planned
	problems []spec.Problem
}

// Plan decides what to do, and reads nothing. Its error joins a [*spec.Error],
// with all that is wrong with the file, and whatever could not be observed.
func Plan(f *File, o *Observed) (*Planned, error) {
	// On the wrong cluster, all else that was found would mislead.
	if err := checkOwner(f, o); err != nil {
		return nil, err
	}
	p := &planner{Observed: o, file: f}
	if f.driver.On() {
		p.checkClasses()
		p.checkOwnerVMID()
		p.checkConfig()
	}
	p.warnOfMissing()
	p.planTokens()
	p.planAddons()
	p.planFence()
	p.planObjects()
	p.planOldTokens()

	err := errors.Join(o.failures...)
	if len(p.problems) > 0 {
		err = errors.Join(&spec.Error{Problems: p.problems}, err)
	}
	if err != nil {
		return nil, err
	}
	return &p.plan, nil
}

// PlanRevoke returns the task that deletes all of a cluster's tokens, if it has any.
func PlanRevoke(ctx context.Context, c Clients, f *File) ([]Task, error) {
	c.Kube = nil
	s, err := c.open(f, 0)
	if err != nil {
		return nil, err
	}
	steps, err := s.tokens.PlanRemove(ctx)
	p := &planner{Observed: &Observed{}, file: f}
	return p.revoke(steps), err
}

func (p *planner) refuse(field, format string, args ...any) {
	p.problems = append(p.problems, p.file.locate(field, format, args...))
}

func (p *planner) warn(format string, args ...any) {
	p.plan.Warnings = append(p.plan.Warnings, fmt.Sprintf(format, args...))
}

func (p *planner) warnAt(field, format string, args ...any) {
	p.warn("%v", p.file.locate(field, format, args...))
}

// task returns a task for steps, or none if there are no steps.
func (p *planner) task(steps []change.Step, do func(context.Context, *session) ([]change.Step, error)) []Task {
	if len(steps) == 0 {
		return nil
	}
	return []Task{{Steps: steps, Do: func(ctx context.Context, c Clients) ([]change.Step, error) {
		c.OnEvent = c.OnEvent.In(progress.Step(steps[0].Kind))
		s, err := c.open(p.file, p.site.Major)
		if err != nil {
			return nil, err
		}
		return do(ctx, s)
	}}}
}

// addStep adds a task of one step to those that follow the tokens.
func (p *planner) addStep(step change.Step, do func(context.Context, *session) error) {
	steps := []change.Step{step}
	p.plan.Addons = append(p.plan.Addons, p.task(steps, func(ctx context.Context, s *session) ([]change.Step, error) {
		ctx, cancel := context.WithTimeout(ctx, s.file.timeout)
		defer cancel()
		if err := do(ctx, s); err != nil {
			return nil, fmt.Errorf("%s: %w", step.Name, err)
		}
		s.OnEvent.Report(step.Name, progress.Done, "applied")
		return steps, nil
	})...)
}

func (p *planner) planTokens() {
	steps := p.tokens
	if slices.ContainsFunc(p.file.Addons.Credentials(), func(c addons.Credential) bool { return c.Token.IsZero() }) {
		p.plan.Rights = append(p.plan.Rights, rights.SeeTokens())
	}
	credentials := slices.DeleteFunc(p.file.Addons.Credentials(), func(c addons.Credential) bool {
		return !slices.ContainsFunc(steps, func(s change.Step) bool { return s.Name == c.Name })
	})
	if slices.ContainsFunc(credentials, func(c addons.Credential) bool { return c.Token.IsZero() }) {
		p.plan.Rights = append(p.plan.Rights, rights.Tokens()...)
		for _, grant := range rights.Tokens() {
			if err := p.site.lacks(grant); err != nil {
				p.problems = append(p.problems, spec.Problem{Message: err.Error()})
			}
		}
	}
	p.plan.Tokens = p.task(steps, func(ctx context.Context, s *session) ([]change.Step, error) {
		ctx, cancel := context.WithTimeout(ctx, s.file.timeout+s.file.ready)
		defer cancel()
		if s.file.driver.On() {
			if err := s.claim(ctx); err != nil {
				return nil, err
			}
		}
		var group errgroup.Group
		done := make([]change.Step, len(steps))
		for i, credential := range credentials {
			group.Go(func() (err error) {
				if err = s.tokens.Ensure(ctx, credential); err == nil {
					done[i] = steps[i]
				}
				return err
			})
		}
		err := group.Wait()
		return slices.DeleteFunc(done, func(s change.Step) bool { return s.Name == "" }), err
	})
}

func (p *planner) planFence() {
	if p.newerFence != nil {
		p.warn("the restore fence is left as it is: %v", p.newerFence)
	}
	if !p.file.fence || p.kubeUp && len(p.fence) == 0 {
		return
	}
	step := change.Step{Action: change.Create, Kind: p.file.objectKind, Name: "restore-fence", Summary: "keeps pods off a claim while it is restored"}
	for _, name := range p.fence {
		step.Fields = append(step.Fields, change.Field{Path: name, To: "present"})
	}
	p.addStep(step, func(ctx context.Context, s *session) error {
		err := fence.Install(ctx, s.Kube)
		if errors.Is(err, fence.ErrNoPolicy) {
			return fmt.Errorf("%w; to have restores scale workloads instead, set spec.restore.fence to false", err)
		}
		return err
	})
}

func (p *planner) planAddons() {
	set, steps := ownAddons(p.file, p.Observed), p.addons.Steps
	p.plan.Warnings = append(p.plan.Warnings, p.addons.Warnings...)
	p.plan.Addons = append(p.plan.Addons, p.task(steps, func(ctx context.Context, s *session) ([]change.Step, error) {
		if !s.file.driver.On() {
			done, err := s.delivery.Apply(ctx, set, steps)
			if err == nil {
				err = s.claim(ctx)
			}
			return done, err
		}
		if err := s.claim(ctx); err != nil {
			return nil, err
		}
		return s.delivery.Apply(ctx, set, steps)
	})...)
}

func (p *planner) planObjects() {
	for _, group := range p.file.objectGroups() {
		diff := p.objects[group.name]
		p.plan.Warnings = append(p.plan.Warnings, diff.Left...)
		step := change.Step{Action: change.Update, Kind: p.file.objectKind, Name: group.name, Summary: group.summary, Fields: diff.Fields}
		switch {
		case !p.kubeUp && len(group.objects) > 0:
			step.Action, step.Summary, step.Fields = change.Create, group.summary+": "+words.Count(len(group.objects), "object"), nil
		case len(diff.Fields) == 0:
			continue
		case len(diff.Fields) == len(group.objects) && !slices.ContainsFunc(diff.Fields, func(f change.Field) bool { return f.To != "present" }):
			step.Action = change.Create
		}
		p.addStep(step, func(ctx context.Context, s *session) error {
			return s.delivery.ApplyObjects(ctx, group.objects, group.respect)
		})
	}
}

func (p *planner) planOldTokens() {
	if len(p.oldTokens) == 0 {
		return
	}
	if lacking := p.site.lacks(rights.RemoveTokens()...); lacking == nil {
		p.plan.Addons = append(p.plan.Addons, p.revoke(p.oldTokens)...)
		p.plan.Rights = append(p.plan.Rights, rights.RemoveTokens()...)
	} else {
		p.warn("%s is no longer needed, but token %s may not delete it", p.oldTokens[0].Name, p.site.TokenID)
	}
}

func (p *planner) revoke(steps []change.Step) []Task {
	return p.task(steps, func(ctx context.Context, s *session) ([]change.Step, error) {
		ctx, cancel := context.WithTimeout(ctx, s.file.timeout)
		defer cancel()
		return s.tokens.Remove(ctx, steps)
	})
}
