package placement

import (
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// An explainer fills in a refusal by solving variants of the refused problem.
type explainer struct {
	*compiled
	*Refusal
	base   *model.State // the existing VMs alone
	blamed int          // a group, or None
	budget model.Budget
	// probeWork is the work for one variant. It is never more than the caller
	// allows, so that Solve finds whatever a probe has found.
	probeWork int64
}

// refuse explains a search that was given so much work and found no plan.
func (c *compiled) refuse(result search.Result, budget model.Budget, given int64) *Refusal {
	e := c.diagnose(result, budget, given)
	e.budget = budget.Extra(explainStep(given))
	fewer := e.countFit()
	e.budget = budget.Extra(explainStep(given))
	e.suggest()
	e.Suggestions = append(e.Suggestions, fewer...)
	return e.Refusal
}

// explainStep is the work for one part of an explanation.
func explainStep(given int64) int64 { return max(given/10, 1_000_000) }

// diagnose fills in the constraint and the reason.
func (c *compiled) diagnose(result search.Result, budget model.Budget, given int64) *explainer {
	step := explainStep(given)
	e := &explainer{compiled: c, Refusal: &Refusal{Proved: result.Proved}, base: model.NewState(c.model), blamed: model.None}
	e.probeWork, e.budget = min(given, step/12), budget.Extra(step/2)
	storage, short := c.sharedShortage()
	switch {
	case !slices.ContainsFunc(c.Hosts, Host.usable):
		e.blameNoHost()
	case short:
		u, r := c.sharedUsage(storage), resource{storage: storage.Name}
		e.Need, e.Have, e.Resource = u.New, max(u.Free()+u.New, 0), r.String()
		e.blame(Capacity, "the new VMs need %s, a shared storage that has %s free", r.amount(e.Need), r.figure(e.Have))
	case result.Proof != nil:
		e.blameProof(result.Proof)
	default:
		e.blameByElimination()
	}
	return e
}

// try looks for a plan for a variant of the problem.
func (e *explainer) try(p Problem) search.Result {
	if !e.budget.Spend(2000 + 100*len(e.vms) + 50*len(p.Hosts)) {
		return search.Result{}
	}
	return compile(p).find(e.budget.Extra(e.probeWork))
}

func (e *explainer) works(p Problem) bool { return e.try(p).State != nil }

// least returns the lowest n from 1 to most for which ok holds, or 0. It assumes
// that ok holds from some n on, and that this n is small.
func least(most int64, ok func(n int64) bool) int64 {
	if most < 1 || !ok(most) {
		return 0
	}
	low, high := int64(0), most
	for low+1 < high {
		if n := min(2*low+1, low+(high-low)/2); ok(n) {
			high = n
		} else {
			low = n
		}
	}
	return high
}

func (e *explainer) blame(constraint Constraint, format string, args ...any) {
	e.Constraint, e.Reason = constraint, fmt.Sprintf(format, args...)
}

func (e *explainer) blameNoHost() {
	offline := 0
	for _, h := range e.Hosts {
		if h.Offline {
			offline++
		}
	}
	switch hosts := len(e.Hosts); {
	case hosts == 0:
		e.blame(HostOnline, "there are no hosts")
	case offline == hosts:
		e.blame(HostOnline, "no host is online (0 of %d: %s)", hosts, list(e.hostNames()))
	default:
		e.blame(HostOnline, "no host is online and not excluded (of %s, %d offline and %d excluded)", plural(hosts, "host"), offline, hosts-offline)
	}
}

// blameByElimination finds the kind of rule without which there is a plan, where
// no count shows what is wrong.
func (e *explainer) blameByElimination() {
	defer func() {
		if !e.Proved {
			e.Reason = "the search budget ran out, and a larger one may find a plan; so far " + e.Reason
		}
	}()
	loose := e.Problem
	for _, kind := range []struct {
		constraint Constraint
		what       string
		drop       func(p *Problem) (had bool)
	}{
		{HostFailure, "leaves room for the VMs of any one host on the others", dropTolerance},
		{Affinity, "also keeps together the groups with affinity", dropFromGroups(func(g *Group) bool { return reset(&g.Affinity) })},
		{AntiAffinity, "also keeps apart the groups with anti-affinity", dropFromGroups(func(g *Group) bool { return reset(&g.AntiAffinity) })},
		{GroupLimit, "also keeps the groups' limits for each host or domain", dropFromGroups(dropLimits)},
		{ControlPlaneLimit, "also keeps the control planes apart", dropFromGroups(dropControlPlane)},
	} {
		if kind.drop(&loose) && e.works(loose) {
			e.blame(kind.constraint, "the VMs fit (%s), but in no arrangement that %s", e.totals(), kind.what)
			return
		}
	}
	e.blame(Capacity, "the totals suffice (%s), but no arrangement fits every VM into the room of its host", e.totals())
}

func (e *explainer) totals() string {
	var totals []string
	for d, r := range e.dims {
		var need, have int64
		for _, vm := range e.model.VMs {
			if vm.Host == model.None {
				need += e.model.Classes[vm.Class].Size[d]
			}
		}
		for h, host := range e.Hosts {
			if host.usable() {
				have = min(have+max(e.base.Free(h)[d], 0), 4*MaxBytes)
			}
		}
		if need > 0 {
			totals = append(totals, r.amount(need)+" in "+r.figure(have)+" free")
		}
	}
	return list(totals)
}

func reset(peers *[]Peer) (had bool) {
	had, *peers = len(*peers) > 0, nil
	return had
}

func dropTolerance(p *Problem) (had bool) {
	had, p.TolerateHostFailures = p.TolerateHostFailures > 0, 0
	return had
}

func dropLimits(g *Group) (had bool) {
	had, g.Limits = len(g.Limits.byLabel()) > 0, Limits{}
	return had
}

func dropControlPlane(g *Group) (had bool) {
	had, g.ControlPlane = g.ControlPlane, false
	return had
}

func dropFromGroups(drop func(*Group) bool) func(*Problem) bool {
	return func(p *Problem) (had bool) {
		p.Groups = slices.Clone(p.Groups)
		for i := range p.Groups {
			had = drop(&p.Groups[i]) || had
		}
		return had
	}
}
