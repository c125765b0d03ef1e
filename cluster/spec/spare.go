package spec

import (
	"fmt"
	"slices"
)

// Spare returns a node that the file does not have: the one that a pool would end with
// if its count were higher by extra, or a second of a single node. The error says why
// there can be none, as when the pool's addresses are used up.
func (r *Resolved) Spare(pool string, extra int) (Node, error) {
	larger := r.written
	larger.Spec = clone(larger.Spec)
	pools, singles := larger.Spec.Pools, larger.Spec.Nodes
	if i := slices.IndexFunc(pools, func(p Pool) bool { return p.Name == pool }); i >= 0 && extra > 0 {
		pools[i].Count += extra
	} else if i := slices.IndexFunc(singles, func(n SingleNode) bool { return n.Name == pool }); i >= 0 && extra == 1 {
		second := singles[i]
		second.Name, second.Host = pool+"-spare", ""
		larger.Spec.Nodes, pool = append(larger.Spec.Nodes, second), second.Name
	} else {
		return Node{}, fmt.Errorf("%s has no spare node number %d", pool, extra)
	}
	resolved, err := larger.Resolve()
	if err != nil {
		return Node{}, err
	}
	nodes := slices.DeleteFunc(resolved.Nodes, func(n Node) bool { return n.Pool != pool })
	return nodes[len(nodes)-1], nil
}
