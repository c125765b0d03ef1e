package model

// A RuleKind says what a rule demands of each domain, where a and b count the
// VMs of the rule's two sides in it.
type RuleKind int

// The kinds of rule.
const (
	AtMost   RuleKind = iota // a <= Max
	Apart                    // a == 0 or b == 0
	Near                     // a == 0 or b > 0
	Together                 // a is none or all
)

// Domains divides the hosts into failure domains.
type Domains struct {
	Of    []int // by host
	Count int
}

// A Rule constrains how the VMs of one or two sides share domains.
type Rule struct {
	Kind    RuleKind
	Domains *Domains
	Members [2]int // VMs on each side

	// The rest is for AtMost only.
	Max          int
	Open         *HostSet // hosts that some member may fall back on
	OpenDomains  int      // domains that have such a host
	ControlPlane bool
}

// A Role puts a class on one side of a rule.
type Role struct{ Rule, Side int }

// Count is the number of VMs of each side of a rule in one domain.
type Count [2]int16

// Attracts says whether the rule draws VMs together. Such a rule can be broken
// by taking a VM away, and does not count after the loss of a host.
func (r *Rule) Attracts() bool { return r.Kind == Near || r.Kind == Together }

// Breach measures how badly a domain breaks the rule when all VMs are placed.
func (r *Rule) Breach(n Count) int {
	a, b := int(n[0]), int(n[1])
	switch r.Kind {
	case AtMost:
		return max(a-r.Max, 0)
	case Apart:
		return a * b
	case Near:
		if b == 0 {
			return a
		}
		return 0
	default:
		return min(a, r.Members[0]-a)
	}
}

// MaxAfterLoss returns Max, raised just enough if the domains that remain
// without a host are too few for it.
func (r *Rule) MaxAfterLoss(lost int) int {
	left := r.OpenDomains
	if r.Kind != AtMost || lost == None || r.Members[0] <= r.Max*(left-1) {
		return r.Max
	}
	if r.Open.Has[lost] && r.aloneInDomain(lost) {
		left--
	}
	if left == 0 {
		return r.Max
	}
	return max(r.Max, (r.Members[0]+left-1)/left)
}

func (r *Rule) aloneInDomain(host int) bool {
	if r.Domains.Count == len(r.Domains.Of) {
		return true
	}
	for _, h := range r.Open.List {
		if h != host && r.Domains.Of[h] == r.Domains.Of[host] {
			return false
		}
	}
	return true
}
