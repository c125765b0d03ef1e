package audit

import (
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/topology"
)

// maintenance returns the host for whose maintenance the node was shut down, or "".
func (n *node) maintenance() string { return n.Annotations[topology.AnnotationMaintenance] }

// checkMaintenance stands in for the findings that a drained host would otherwise give.
func checkMaintenance(e *examination) {
	byHost := map[string][]*node{}
	for _, n := range e.nodes {
		if host := n.maintenance(); host != "" {
			byHost[host] = append(byHost[host], n)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		f := Finding{
			Severity: Info, Subject: host, Summary: "the host is in maintenance",
			Evidence: []string{"its nodes are kept off: " + strings.Join(names(byHost[host]), ", ")},
			Mend:     e.commands.Plugin("host resume", host, "-f", "FILE"),
		}
		var waiting []string
		for _, v := range e.volumes {
			if v.handle.Zone == host && len(v.pods) > 0 {
				waiting = append(waiting, v.name())
			}
		}
		if slices.Sort(waiting); len(waiting) > 0 {
			f.Evidence = append(f.Evidence, "pods wait for its volumes: "+some(waiting))
		}
		e.found(f)
	}
}
