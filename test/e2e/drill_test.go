package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

const wiki = `
apiVersion: v1
kind: Namespace
metadata: {name: wiki}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: pages, namespace: wiki, labels: {app: wiki}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 500Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: wiki, namespace: wiki}
spec:
  selector: {matchLabels: {app: wiki}}
  template:
    metadata: {labels: {app: wiki}}
    spec:
      containers: [{name: wiki, image: wiki, volumeMounts: [{name: pages, mountPath: /pages}]}]
      volumes: [{name: pages, persistentVolumeClaim: {claimName: pages}}]
`

const (
	inRepository = "export KUBEPVE_REPOSITORY=repository; "
	// The pool is this machine's own disk.
	backUpAll  = "kubectl pve backup create -A --quiesce --min-free 0 --yes -v"
	ext4Size   = 32 << 20
	applyBoth  = "kubectl apply -f wiki.yaml -f database.yaml && kubectl rollout status deployment/wiki -n wiki --timeout 5m && kubectl rollout status statefulset/db --timeout 5m"
	wikiVolume = "wiki/pages"
)

// backUp begins the drill, which needs a second cluster, and so runs on the faster storage only.
func (j journey) backUp(t *testing.T) {
	if j.storage != "dir" {
		return
	}
	j.prelude = inRepository
	j.write(t, "wiki.yaml", wiki)
	j.run(t, applyBoth)
	j.run(t, fmt.Sprintf("mkdir pages && cp good bad pages/ && mke2fs -q -t ext4 -d pages ext4.img %dk && sandbox write --dir . %s <ext4.img", ext4Size>>10, wikiVolume))

	host := find(t, j.run(t, "kubectl pve volumes -n wiki"), `(pve\d)`, 1)[0]
	to := map[string]string{"pve1": "pve2", "pve2": "pve3", "pve3": "pve1"}[host]
	contains(t, j.run(t, "kubectl pve move deployment/wiki -n wiki --to-host "+to+" --yes -v"), "wiki/pages is on "+to+"/data", "-before-move-")

	contains(t, j.exits(t, 1, backUpAll).stderr, "backup init")
	j.run(t, "kubectl pve backup init -v")
	contains(t, j.exits(t, 1, "KUBEPVE_REPOSITORY_PASSWORD=wrong "+backUpAll).stderr, "the password is wrong")
	j.run(t, backUpAll+" --name first")
	j.run(t, "sandbox write --dir . "+claim+" <good")
	contains(t, j.run(t, backUpAll+" --keep-last 1"), "of 2 claims is quiesced")
	contains(t, j.run(t, "kubectl pve backup prune -A --keep-last 1 --yes -v"), "Deleted 0 backups, kept 4")
	contains(t, j.run(t, "kubectl pve backup delete -A --name first --yes -v"), "Deleted 2 backups")

	j.run(t, "sandbox write --dir . "+claim+" <bad")
	contains(t, j.run(t, "kubectl pve restore data-db-0 --backup latest --yes -v"), "default/data-db-0 holds backup")
	j.run(t, fmt.Sprintf("sandbox read --dir . --bytes %d %s | cmp - good", len(j.read(t, "good")), claim))

	name := strings.TrimSpace(j.run(t, "kubectl pve etcd backup -f cluster.yaml --keep-last 1 -v"))
	contains(t, j.run(t, "kubectl pve etcd list -f cluster.yaml -v"), name)
	contains(t, j.exits(t, 1, "kubectl pve etcd restore latest -f cluster.yaml -v </dev/null").stderr, "--yes")
}

func (j journey) recover(t *testing.T) {
	if j.storage != "dir" {
		return
	}
	j.prelude = inRepository
	j.run(t, "sandbox wipe --dir .")
	// These need no cluster.
	contains(t, j.run(t, "KUBECONFIG=/dev/null kubectl pve backup list -A -v"), "data-db-0", "pages")
	contains(t, j.run(t, "KUBECONFIG=/dev/null kubectl pve backup verify -A -v"), "no damage in 2 backups")

	j.run(t, "kubectl pve apply -f cluster.yaml --yes")
	j.fetchKubeconfig(t)
	recovered := j.exits(t, 0, "kubectl pve recover -A --yes -v")
	if !regexp.MustCompile(`wiki/pages +backup \S+ +\d+[sm]`).MatchString(recovered.stderr) {
		t.Errorf("the plan does not say what it takes, and how old that is:\n%s", recovered.stderr)
	}
	j.run(t, applyBoth)
	j.run(t, fmt.Sprintf("sandbox read --dir . --bytes %d %s | cmp - good", len(j.read(t, "good")), claim))
	j.run(t, fmt.Sprintf("sandbox read --dir . --bytes %d %s >recovered.img && cmp recovered.img ext4.img && e2fsck -fn recovered.img", ext4Size, wikiVolume))
	contains(t, j.exits(t, 0, "kubectl pve recover -A --yes").stderr, "no claim to recover")
}
