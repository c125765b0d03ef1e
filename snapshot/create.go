package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// DefaultMinFree is the default of CreateOptions.MinFree.
const DefaultMinFree = 0.10

// CreateOptions says what to snapshot, as one set.
type CreateOptions struct {
	Selection
	// Name defaults to the time in UTC, as in 20260131-030000. A prune leaves
	// snapshots that were given a name alone, unless it is told otherwise.
	Name string
	// Schedule names the schedule that takes the snapshots. It begins their
	// default name, and only a prune of that schedule removes them.
	Schedule string
	// Quiesce stops the claims' pods for the moment of the snapshot.
	Quiesce bool
	// MinFree is the share of a pool's data and of its metadata, up to 1, that
	// must be free. A negative value asks for none.
	MinFree float64
	// MaxPause is how long a VM may stand still while one pod's volumes are
	// snapshotted. The default is [storage.DefaultMaxPause].
	MaxPause time.Duration
	// StopOptions matter only with Quiesce.
	StopOptions
}

// CreatePlan is what [Client.Create] will do.
type CreatePlan struct {
	Name string `json:"name"`
	// Named means that a person chose the name.
	Named       bool        `json:"named,omitempty"`
	Schedule    string      `json:"schedule,omitempty"`
	Consistency Consistency `json:"consistency"`
	// Claims are given as namespace/name.
	Claims []string `json:"claims"`
	// Refused says why other claims of a sweep get no snapshot.
	Refused []string `json:"refused,omitempty"`
	// Pauses are the VMs that are paused, one after another, so that the volumes
	// of each pod show one instant.
	Pauses []Pause `json:"pauses,omitempty"`
	// Unfinished is the quiesced snapshot that is taken over, if there is one.
	Unfinished *Operation `json:"unfinished,omitempty"`
	// Stop is nil if no pod needs to be kept away.
	Stop     *Stop    `json:"stop,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	survey   *survey
	volumes  []*volume
	refused  []error
	maxPause time.Duration
	offline  *offline.Plan
	sealed   sealed
}

// CreateResult is a set of snapshots.
type CreateResult struct {
	Name        string      `json:"name"`
	Consistency Consistency `json:"consistency"`
	Snapshots   []Snapshot  `json:"snapshots"`
	Pauses      []Pause     `json:"pauses,omitempty"`
	// Failed counts the claims that got no snapshot.
	Failed int `json:"failed"`
	// Pools are as they were beforehand.
	Pools []Pool `json:"pools"`
}

// PlanCreate checks that snapshots can be taken, and changes nothing.
//
// Claims and workloads that are named are snapshotted all or not at all. In a
// choice by namespace or label, one full pool does not cost the other claims
// their snapshots: Create takes what it can, and then returns an error.
func (c *Client) PlanCreate(ctx context.Context, opts CreateOptions) (*CreatePlan, error) {
	return c.planCreate(ctx, opts, storage.AutoName(opts.Schedule, time.Now()))
}

func (c *Client) planCreate(ctx context.Context, opts CreateOptions, defaultName string) (*CreatePlan, error) {
	if opts.Cluster != "" {
		return nil, errors.New("only this cluster's claims can be snapshotted")
	}
	plan := &CreatePlan{
		Name: cmp.Or(opts.Name, defaultName), Named: opts.Name != "", Schedule: opts.Schedule,
		Consistency: CrashConsistent, maxPause: opts.MaxPause,
	}
	if err := retention.CheckSchedule(opts.Schedule); err != nil {
		return nil, err
	}
	if err := storage.CheckName(plan.Name); err != nil {
		return nil, err
	}
	if !(opts.MinFree <= 1) {
		return nil, errors.New("the share that must be free cannot be over 100%")
	}
	s, err := c.survey(ctx, opts.Selection)
	if err != nil {
		return nil, err
	}
	claims, unmatched, err := s.sweep(ctx, opts.Quiesce)
	if err != nil {
		return nil, err
	}
	plan.survey = s
	if opts.Quiesce {
		err = plan.addQuiesced(ctx, claims, opts)
	} else {
		err = plan.add(ctx, claims, opts)
	}
	if err != nil {
		return nil, err
	}
	plan.refuse(unmatched...)
	plan.Claims, plan.Warnings = keysOf(plan.volumes), s.warnings
	plan.sealed = seal(plan)
	return plan, nil
}

func (plan *CreatePlan) refuse(reasons ...error) {
	for _, err := range reasons {
		plan.refused, plan.Refused = append(plan.refused, err), append(plan.Refused, err.Error())
	}
}

func (plan *CreatePlan) add(ctx context.Context, claims []string, opts CreateOptions) error {
	s := plan.survey
	volumes, refused := s.locateAll(claims)
	s.inspect(ctx)
	problems := map[string]error{}
	for _, v := range volumes {
		problems[v.key] = plan.check(v, opts)
	}
	if !opts.Quiesce {
		if err := plan.addLive(ctx, volumes, problems); err != nil {
			return err
		}
	}
	for _, v := range volumes {
		if err := problems[v.key]; err != nil {
			refused = append(refused, err)
		} else {
			plan.volumes = append(plan.volumes, v)
		}
	}
	if len(plan.volumes)+len(refused) == 0 {
		return errNoClaims
	}
	if opts.named() {
		return errors.Join(refused...)
	}
	plan.refuse(refused...)
	return nil
}

func (plan *CreatePlan) check(v *volume, opts CreateOptions) error {
	if j := plan.survey.journals[v.key]; j != nil && (!j.Spec.Phase.Released() || opts.Quiesce && j.Spec.Operation != journal.Quiesce) {
		return plan.survey.client.busy(j)
	}
	state, err := v.state()
	if err != nil {
		return err
	}
	if _, taken := v.find(plan.Name); taken {
		return fmt.Errorf("claim %s: snapshot %s: %w; choose another name", v.key, plan.Name, storage.ErrExists)
	}
	space := v.store.report.Space
	if err := space.Check(max(cmp.Or(opts.MinFree, DefaultMinFree), 0)); err != nil {
		return fmt.Errorf("claim %s: storage %s: %w", v.key, v.store, err)
	}
	if opts.Quiesce {
		return v.checkCloses("take the snapshot while the pods run, and restore it to a new claim")
	}
	if !space.Instant && state.Holder != "" {
		return fmt.Errorf("claim %s: storage %s: %w", v.key, v.store, storage.ErrNeedsQuiesce)
	}
	return nil
}

// Create takes the snapshots, those of one pod at one instant.
// It returns those that it took, also with an error.
func (c *Client) Create(ctx context.Context, plan *CreatePlan) (CreateResult, error) {
	if err := plan.sealed.check(plan); err != nil {
		return CreateResult{}, err
	}
	result := CreateResult{Name: plan.Name, Consistency: plan.Consistency, Pools: plan.survey.room()}
	var err error
	if plan.offline != nil {
		op := &quiescing{client: c, plan: plan}
		_, err = c.engine().Run(ctx, plan.offline, op)
		result.Snapshots = op.taken
	} else {
		result.Snapshots, result.Pauses, err = c.takeLive(ctx, plan, newID())
	}
	for _, snapshot := range result.Snapshots {
		c.onEvent.In(StepSnapshot).Report(snapshot.key(), progress.Done, "took snapshot %s", snapshot.Name)
	}
	result.Failed = len(plan.refused) + len(plan.volumes) - len(result.Snapshots)
	return result, errors.Join(append(slices.Clone(plan.refused), err)...)
}

func (c *Client) take(ctx context.Context, plan *CreatePlan, volumes []*volume, set string) ([]Snapshot, error) {
	made, err := eachStore(byStore(volumes, func(v *volume) *store { return v.store }), func(p *store, volumes []*volume) ([]storage.Snapshot, error) {
		requests := make([]storage.Request, len(volumes))
		for i, v := range volumes {
			c.onEvent.In(StepSnapshot).Report(v.key, progress.Working, "taking snapshot %s", plan.Name)
			requests[i] = storage.Request{
				Volume: v.handle.Disk, Name: plan.Name, Closed: plan.Consistency == Quiesced,
				Origin: plan.origin(v, set),
			}
		}
		made, err := p.ops.Create(ctx, requests...)
		if plan.Consistency == Quiesced {
			return made, err
		}
		kept, torn := c.dropTorn(ctx, p, volumes, made)
		return kept, errors.Join(err, torn)
	})
	return plan.among(volumes, func(p *store) []storage.Snapshot { return made[p] }), err
}

// origin is what the volume's snapshot remembers. Prune goes by it.
func (plan *CreatePlan) origin(v *volume, set string) storage.Origin {
	origin := v.origin(plan.survey.clusterID, set, plan.Consistency)
	origin.SetSize, origin.Schedule, origin.AutoNamed = len(plan.volumes), plan.Schedule, !plan.Named
	return origin
}

// among picks out the volumes' snapshots of this set.
func (plan *CreatePlan) among(volumes []*volume, stored func(*store) []storage.Snapshot) []Snapshot {
	snapshots := []Snapshot{}
	for _, v := range volumes {
		for _, one := range stored(v.store) {
			if one.Volume == v.handle.Disk && one.Name == plan.Name {
				snapshots = append(snapshots, plan.survey.describe(v.key, v.store, one))
			}
		}
	}
	return snapshots
}
