package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/bound"
	"github.com/kubepve/kubepve/placement/internal/model"
)

// blameProof puts a proof by counting into words.
func (e *explainer) blameProof(proof *bound.Proof) {
	e.Need, e.Have = proof.Need, proof.Have
	if proof.Class != model.None {
		e.blamed = e.classGroup[proof.Class]
	}
	vms, hosts := "new VM", "the hosts"
	if proof.Lost != model.None {
		vms, hosts = "new or displaced VM", "the other hosts"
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
			vms, hosts = vms+"s", hosts+" have"
		}
		e.blame(Capacity, "the %s need %s, and %s %s free", vms, r.amount(e.Need), hosts, r.figure(e.Have))
	case bound.Slots:
		e.blame(Capacity, "%s need %s each, and %s have room for %d of them",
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
	class := e.model.Classes[proof.Class]
	v := slices.IndexFunc(e.model.VMs, func(vm model.VM) bool { return vm.Class == proof.Class && vm.Host == proof.Lost })
	if v < 0 {
		v = slices.IndexFunc(e.model.VMs, func(vm model.VM) bool { return vm.Class == proof.Class })
	}
	name, g := e.vms[v].name, e.Groups[e.vms[v].group].sizedFor(e.vms[v].name)
	pin := ""
	if proof.Lost == model.None {
		pin = g.Pins[name]
	}
	var obstacles []obstacle
	for h, host := range e.Hosts {
		if h != proof.Lost && (pin == "" || host.Name == pin) {
			obstacles = append(obstacles, e.obstacleOn(h, g, class.Size))
		}
	}
	// The host that lacks least comes first, and gives the figures.
	share := func(o obstacle) float64 { return float64(o.have+min(o.need, 1)) / float64(o.need+1) }
	slices.SortStableFunc(obstacles, func(a, b obstacle) int { return cmp.Compare(share(b), share(a)) })
	texts := make([]string, len(obstacles))
	for i, o := range obstacles {
		texts[i] = o.host + " " + o.text
	}
	if pin != "" {
		name += ", which is pinned to " + pin
	}
	switch {
	case len(obstacles) == 0:
		e.blame(HostAllowed, "there is no other host for %s", name)
	case obstacles[0].need == 0:
		e.blame(HostAllowed, "no host suits %s: %s", name, list(texts))
	default:
		e.Resource, e.Need, e.Have = obstacles[0].r.String(), obstacles[0].need, obstacles[0].have
		e.blame(Capacity, "no host has room for %s (%s): %s", name, e.sizeOf(proof.Class), list(texts))
	}
}

// An obstacle is what keeps a VM off a host. It has figures if that is lack of room.
type obstacle struct {
	host, text string
	r          resource
	need, have int64
}

func (e *explainer) obstacleOn(h int, g Group, size []int64) obstacle {
	host := e.Hosts[h]
	o := obstacle{host: host.Name, text: e.objection(g, host)}
	if host.Offline {
		o.text = "is offline"
	} else if host.Excluded {
		o.text = "is excluded"
	}
	for d, r := range e.dims {
		if _, has := host.Capacity.Storage[r.storage]; o.text == "" && r.storage != "" && size[d] > 0 && !has {
			o.text = "lacks the storage " + r.storage
		}
	}
	for d, r := range e.dims {
		if free := max(e.base.Free(h)[d], 0); o.text == "" && size[d] > free {
			o.text, o.r, o.need, o.have = "has "+r.amount(free)+" free", r, size[d], free
		}
	}
	o.text = cmp.Or(o.text, "is away from the rest of the group")
	return o
}

func (e *explainer) blameLimit(proof *bound.Proof) {
	source, most := e.rules[proof.Rule], e.model.Rules[proof.Rule].MaxAfterLoss(proof.Lost)
	adjective := "new "
	if proof.Lost != model.None {
		adjective = "new or displaced "
	}
	constraint, what := ControlPlaneLimit, plural(e.Need, adjective+"control plane")
	if source.group != model.None {
		constraint, what = GroupLimit, plural(e.Need, adjective+"VM")+" of "+e.Groups[source.group].Name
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
