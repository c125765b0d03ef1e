package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/bound"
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
	step := max(given/10, 1_000_000)
	e := explainer{compiled: c, Refusal: &Refusal{Proved: result.Proved}, base: model.NewState(c.model), blamed: model.None}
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
	e.budget = budget.Extra(step)
	fewer := e.countFit()
	e.budget = budget.Extra(step)
	e.suggest()
	e.Suggestions = append(e.Suggestions, fewer...)
	return e.Refusal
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

func (e *explainer) blameProof(proof *bound.Proof) {
	e.Need, e.Have = proof.Need, proof.Have
	if proof.Class != model.None {
		e.blamed = e.classGroup[proof.Class]
	}
	vms, hosts := "new VM", "the hosts"
	if proof.Lost != model.None {
		vms, hosts = "VM", "the other hosts"
	}
	r := e.dims[proof.Dim]
	switch proof.Kind {
	case bound.NoHost:
		e.blameUnfit(proof)
	case bound.Limit:
		e.blameLimit(proof)
	case bound.Total:
		e.Resource = r.String()
		if proof.Class != model.None {
			var names []string
			for _, h := range e.hostsOf(proof) {
				names = append(names, e.Hosts[h].Name)
			}
			vms, hosts = vms+"s that may go only on "+list(names), agree(len(names), "it has", "they have")
		} else {
			vms, hosts = vms+"s to place", hosts+" have"
		}
		e.blame(Capacity, "the %s need %s, and %s %s free", vms, r.amount(e.Need), hosts, r.figure(e.Have))
	case bound.Slots:
		e.blame(Capacity, "%s of %s need a place, and %s have room for %d",
			plural(e.Need, vms), e.sizeOf(proof.Class), hosts, e.Have)
	case bound.Large:
		e.blame(Capacity, "%s need %s or more each, and %s have room for %d of that size",
			plural(e.Need, vms), r.amount(proof.Size), hosts, e.Have)
	}
	if proof.Lost != model.None {
		e.blame(HostFailure, "the loss of %s cannot be tolerated: %s", e.Hosts[proof.Lost].Name, e.Reason)
	}
}

// hostsOf returns the hosts that the class of a proof may use.
func (e *explainer) hostsOf(proof *bound.Proof) []int {
	class := e.model.Classes[proof.Class]
	if proof.Lost == model.None {
		return class.Allowed.List
	}
	return slices.DeleteFunc(slices.Clone(class.Fallback.List), func(h int) bool { return h == proof.Lost })
}

func (e *explainer) sizeOf(class int) string {
	var amounts []string
	for d, need := range e.model.Classes[class].Size {
		if need > 0 {
			amounts = append(amounts, e.dims[d].amount(need))
		}
	}
	return list(amounts)
}

// blameUnfit explains, host by host, a VM that no host can take.
func (e *explainer) blameUnfit(proof *bound.Proof) {
	class, allowed := e.model.Classes[proof.Class], e.hostsOf(proof)
	v := slices.IndexFunc(e.model.VMs, func(vm model.VM) bool { return vm.Class == proof.Class && vm.Host == proof.Lost })
	if v < 0 {
		v = slices.IndexFunc(e.model.VMs, func(vm model.VM) bool { return vm.Class == proof.Class })
	}
	name, g := e.vms[v].name, e.Groups[e.vms[v].group]
	pin := ""
	if proof.Lost == model.None {
		pin = g.Pins[name]
	}
	// The host that lacks least comes first, and gives the figures.
	type objection struct {
		text       string
		r          resource
		need, have int64
	}
	var objections []objection
	for h, host := range e.Hosts {
		o := objection{text: e.objection(g, host)}
		switch {
		case h == proof.Lost || pin != "" && host.Name != pin:
			continue
		case host.Offline:
			o.text = "is offline"
		case host.Excluded:
			o.text = "is excluded"
		case slices.Contains(allowed, h):
			free := e.base.Free(h)
			d := 0
			for model.Fits(class.Size[d:d+1], free[d:]) {
				d++
			}
			o = objection{r: e.dims[d], need: class.Size[d], have: max(free[d], 0)}
			o.text = "has " + o.r.amount(o.have) + " free"
		case o.text == "":
			o.text = "is away from the rest of the group"
		}
		o.text = host.Name + " " + o.text
		objections = append(objections, o)
	}
	share := func(o objection) float64 { return float64(o.have+min(o.need, 1)) / float64(o.need+1) }
	slices.SortStableFunc(objections, func(a, b objection) int { return cmp.Compare(share(b), share(a)) })
	texts := make([]string, len(objections))
	for i, o := range objections {
		texts[i] = o.text
	}
	if pin != "" {
		name += ", which is pinned to " + pin
	}
	switch {
	case len(objections) == 0:
		e.blame(HostAllowed, "there is no other host for %s", name)
	case len(allowed) == 0:
		e.blame(HostAllowed, "no host suits %s: %s", name, list(texts))
	default:
		e.Resource, e.Need, e.Have = objections[0].r.String(), objections[0].need, objections[0].have
		e.blame(Capacity, "no host has room for %s (%s): %s", name, e.sizeOf(proof.Class), list(texts))
	}
}

func (e *explainer) blameLimit(proof *bound.Proof) {
	source, most := e.rules[proof.Rule], e.model.Rules[proof.Rule].MaxAfterLoss(proof.Lost)
	constraint, what := ControlPlaneLimit, plural(e.Need, "control plane")
	if source.group != model.None {
		constraint, what = GroupLimit, plural(e.Need, "VM")+" of "+e.Groups[source.group].Name
	}
	domain := domainWord(source.label)
	room := fmt.Sprintf("there is room for %d", e.Have)
	if most == 1 {
		room = fmt.Sprintf("only %s can take one", plural(e.Have, domain))
	}
	if most == 1 && e.Have == 0 {
		room = "no further " + domain + " can take one"
	}
	e.blame(constraint, "%s %s a place, at most %d for each %s, and %s", what, agree(e.Need, "needs", "need"), most, domain, room)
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
