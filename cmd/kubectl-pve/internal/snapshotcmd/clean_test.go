package snapshotcmd

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestADeletedClaimsSnapshotIsMeasuredBrowsedAndCleaned(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.start(sandbox.Workload{Name: "db", Kind: sandbox.Unused})
	u.run("snapshot create db -n $NS --name s --min-free 0 --yes")
	u.run("snapshot list db -n $NS --space", "HOLDS ALONE", "HOLD TOGETHER", "present")
	u.run("snapshot list db -n $NS --space -o json", `"alone": `)
	u.must(u.Client.CoreV1().PersistentVolumeClaims(u.namespace).Delete(t.Context(), "db", metav1.DeleteOptions{}))
	u.must(wait.For(t.Context(), time.Minute, "the volume to be deleted", func(context.Context) error {
		if !strings.Contains(u.try("snapshot clean db -n $NS --dry-run").stdout, "orphaned-snapshots") {
			return errors.New("it is still there")
		}
		return nil
	}))

	u.refused("snapshot browse db -n $NS", "--snapshot")
	u.refused("snapshot browse db -n $NS --snapshot s", "pass --yes")
	u.run("snapshot browse db -n $NS --snapshot s --detach --yes", "kubectl exec -it browse-db-", " -- sh\n", ":/snapshot db-s", "kubectl delete job browse-db-")

	u.refused("snapshot clean -n $NS --yes", "name a deleted claim")
	u.refused("snapshot clean -n $NS -l app=db --all", "chosen by their claims' names")
	u.run("snapshot clean -n $NS --all --dry-run", "it is younger than 7d", "Nothing to delete.")
	u.refused("snapshot clean -n $NS --all --older-than 0", "LAST COPY of "+u.namespace+"/db", "pass --yes")
	u.run("snapshot clean db -n $NS --yes", "Deleted 1 of 1 leftover.")
	u.refused("snapshot clean db -n $NS --yes", "not found")
}
