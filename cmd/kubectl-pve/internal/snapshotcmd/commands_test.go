package snapshotcmd

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestAVolumeComesBackAndTheRestoreCanBeUndone(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.start(sandbox.Workload{Name: "db", Kind: sandbox.StatefulSet, Replicas: 2})

	u.refused("snapshot create statefulset/db -n $NS --quiesce --min-free 0", "Stop 2 pods", "--yes")
	u.run("snapshot create statefulset/db -n $NS --quiesce --min-free 0 --name before --yes", "of 2 claims is quiesced")
	u.run("snapshot list -n $NS", "CLAIM", "NAME", "AGE", "SIZE", "STORAGE", "data-db-0", "data-db-1", "before", "512 MiB")

	u.write("data-db-1", "evil")
	u.run("restore data-db-1 -n $NS --snapshot before --dry-run", "to snapshot before", "db-1 (statefulset/db)")
	u.refused("restore data-db-1 -n $NS --snapshot before", "--yes")
	u.refused("restore data-db-1 -n $NS --snapshot befor --yes", "its newest are before")
	u.holds("data-db-1", "evil")

	u.run("restore pvc/data-db-1 -n $NS --snapshot before --yes", "holds snapshot before", "restore data-db-1 -n "+u.namespace+" --undo")
	u.holds("data-db-1", "good")
	u.run("restore data-db-1 -n $NS --undo --yes")
	u.holds("data-db-1", "evil")
	u.refused("restore data-db-1 -n $NS --abort --yes", "--undo")

	u.run("restore data-db-1 -n $NS --latest --to copy --yes")
	u.holds("copy", "good")

	u.run("__complete restore -n $NS data-", "data-db-0\ndata-db-1\n:4")
	u.run("__complete restore -n $NS data-db-1 --snapshot b", "before\t")
}

func TestWhatADeletedClaimLeavesCanBeFoundRestoredAndFreed(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	claim := sandbox.Workload{Name: "a", Kind: sandbox.Unused}
	u.start(claim)
	u.run("snapshot create a -n $NS --min-free 0 --name s")
	var restored snapshot.RestoreResult
	u.must(json.Unmarshal([]byte(u.run("restore a -n $NS --latest --yes -o json").stdout), &restored))
	u.mustKubectl("", "delete pvc a")

	u.run("restore a -n $NS --snapshot s --to a --dry-run", "Create claim "+u.namespace+"/a from snapshot s")
	mentions(t, u.run("snapshot export a -n $NS --snapshot s", "good").stderr, "exported 512 MiB")
	u.refused("snapshot export a b -n $NS --snapshot s", "name one claim")
	u.refused("snapshot export a -n $NS", "--snapshot")
	u.start(claim)
	u.run("restore a -n $NS --snapshot s --dry-run", "of an earlier volume of the claim")
	u.run("snapshot delete a -n $NS --yes --name "+restored.Volumes[0].UndoCopy, "Deleted 1 snapshot, and kept 1")
}

func TestAScheduledRunSnapshotsPrunesAndReports(t *testing.T) {
	t.Parallel()
	// The driver's own Secret stands in for the Proxmox variables.
	u := newUser(t).with(map[string]string{"PROXMOX_VE_ENDPOINT": "", "PROXMOX_VE_API_TOKEN": ""})
	u.start(sandbox.Workload{Name: "a", Kind: sandbox.Unused})
	file := filepath.Join(t.TempDir(), "kubepve.prom")
	metrics := func(wants ...string) {
		t.Helper()
		text, err := os.ReadFile(file)
		u.must(err)
		mentions(t, string(text), wants...)
	}

	u.run("snapshot create a -n $NS --min-free 0 --name one")
	u.run("snapshot create a -n $NS --min-free 0 --name two")
	u.run("snapshot prune -n $NS --all --keep-last 1 --dry-run", "WHY IT STAYS", "named", "Nothing to delete")
	u.run("snapshot prune -n $NS --all --keep-last 1 --include-named --dry-run", "Delete 1 snapshot, and keep 1", "one", "last 1")
	u.refused("snapshot prune -n $NS --all --keep-last 1 --include-named", "--yes")
	u.run("snapshot create --include-namespace $NS --min-free 0 --name three --keep-last 2 --include-named --yes --metrics-file "+file, "Pruned 1 snapshot")
	metrics("_success 1", "_created 1", "_failed 0", "_pruned 1", `pool_free_bytes{host="pve`)

	u.refused("snapshot create --all -n $NS --min-free 100% --metrics-file "+file, "not enough free space")
	metrics("_success 0", "_created 0", "_failed 1")

	u.run("snapshot delete a -n $NS --name two --yes", "Deleted 1 snapshot, and kept 1")
	var listed []snapshot.Snapshot
	u.must(json.Unmarshal([]byte(u.run("snapshot list a -n $NS -o json").stdout), &listed))
	if len(listed) != 1 || listed[0].Name != "three" || listed[0].Namespace != u.namespace || listed[0].Claim != "a" {
		t.Errorf("what is left is %+v, want only snapshot three of claim a", listed)
	}
}

func TestBadCommandLinesAreRefusedBeforeConnecting(t *testing.T) {
	for line, want := range map[string]string{
		"snapshot craete x":                         `unknown command "craete"`,
		"snapshot create":                           "name a claim",
		"restore --latest":                          "name a claim",
		"restore x --before yesterday":              "give a time",
		"restore x --abort --to y":                  "delete the new claim",
		"snapshot delete x":                         "--name",
		"snapshot create x --all":                   "either names or --all",
		"snapshot create x --min-free 0.1":          "% sign",
		"snapshot prune --keep-within 6m":           "minutes or months",
		"snapshot prune --keep-within -3d":          "want a duration",
		"snapshot prune --keep-last 1":              "name a claim",
		"snapshot prune -A":                         "say what to keep",
		"snapshot prune -A --keep-last 010":         "leading zero",
		"snapshot create -A --keep-daily -1":        "not negative",
		"snapshot create -A --include-named":        "no effect",
		"snapshot list -A -n x":                     "none of the others",
		"snapshot manifests rbac --role root":       `no role "root"`,
		"snapshot manifests rbac --driver-secret x": "NAMESPACE/NAME",
		"snapshot manifests cronjob":                "needs an image",
	} {
		got := execute(t, map[string]string{"KUBECONFIG": filepath.Join(t.TempDir(), "none")}, strings.Fields(line)...)
		if got.code != 1 || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: exit %d with %q, want 1 with %q", line, got.code, got.stderr, want)
		}
	}
}
