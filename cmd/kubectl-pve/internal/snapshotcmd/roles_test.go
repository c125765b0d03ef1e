package snapshotcmd

import (
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestTheRolesAreEnoughToBackUpMoveAndRecover(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.start(sandbox.Workload{Name: "kept", Kind: sandbox.Unused, Class: "data-retain"})
	u.start(sandbox.Workload{Name: "lost", Kind: sandbox.Unused})
	dir := t.TempDir()
	// As Notepad saves it, and as a Secret made from a file holds it.
	password, metrics := filepath.Join(dir, "password.txt"), filepath.Join(dir, "metrics")
	u.must(os.WriteFile(password, []byte("\uFEFFsecret\r\n"), 0o600))
	u = u.with(map[string]string{"KUBEPVE_REPOSITORY": filepath.Join(dir, "backups"), "KUBEPVE_REPOSITORY_PASSWORD": "secret\n"})
	u.run("backup init --password-file "+password, "Made a repository")

	u.as("backup").run("backup create -n $NS --all --min-free 0 --metrics-file "+metrics, "of 2 claims")
	text, err := os.ReadFile(metrics)
	u.must(err)
	mentions(t, string(text), "kubepve_backup_created 2", "kubepve_backup_last_run_success 1", "kubepve_backup_added_bytes")

	u.must(fence.Install(u.Context(), u.Config))
	mover := u.as("move")
	mover.run("move kept -n $NS --to-host pve1 --yes")
	mover.run("move kept -n $NS --to-host pve2 --yes", "is on pve2")
	u.write("kept", "news")

	claims := u.Client.CoreV1().PersistentVolumeClaims(u.namespace)
	u.must(claims.DeleteCollection(u.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	u.eventually("the claims to go", func() bool {
		left, err := claims.List(u.Context(), metav1.ListOptions{})
		return err == nil && len(left.Items) == 0
	})
	u.refused("recover", "say what to recover")
	u.as("recover").run("recover -n $NS --yes", "kept is back, from its disk", "lost is back, from backup")
	u.holds("kept", "news")
	u.holds("lost", "good")
}
