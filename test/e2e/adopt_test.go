package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// adopt brings a cluster that talosctl made, in a sandbox of its own. It is part
// of the journey for the search for secrets, so one storage is enough.
func (j journey) adopt(t *testing.T) {
	if j.storage != "dir" {
		return
	}
	u := j.user
	u.dir = t.TempDir()
	u.serve(t, "--existing")
	const bootIDs = "kubectl get nodes -o jsonpath='{.items[*].status.nodeInfo.bootID}'"
	before := u.run(t, bootIDs)

	u.run(t, "kubectl pve import --talosconfig talosconfig --out shop -v")
	u.run(t, "kubectl pve adopt -f shop/cluster.yaml --yes -v")
	u.run(t, "kubectl pve plan -f shop/cluster.yaml --exit-code")
	u.run(t, "kubectl pve release -f shop/cluster.yaml --yes -v")
	if after := u.run(t, bootIDs); after != before || strings.TrimSpace(before) == "" {
		t.Errorf("the nodes' boots were %q, and are %q", before, after)
	}
	// What goes into git is searched too.
	u.run(t, "cp shop/*.secrets.yaml bundle.yaml && cat shop/cluster.yaml shop/patches/*")
	for i, secret := range find(t, u.read(t, "bundle.yaml"), `(?m)^ *(?:key|secret|token|bootstraptoken): (\S{16,})$`, 5) {
		j.secrets[fmt.Sprint("the adopted cluster's secret ", i)] = secret
	}
}
