package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/spec"
)

// TestARealProxmox creates and destroys the cluster in the file that
// KUBEPVE_REAL_FILE names. See docs/development.md.
func TestARealProxmox(t *testing.T) {
	path := os.Getenv("KUBEPVE_REAL_FILE")
	if path == "" {
		t.Skip("KUBEPVE_REAL_FILE names no cluster file")
	}
	u := newUser(t, "ssh")
	// The user's own credentials and SSH setup, under our PATH.
	u.env, u.dir, u.patience = append(os.Environ(), u.env[0]), filepath.Dir(path), time.Hour
	l := life{user: u, source: filepath.Base(path),
		put: "kubectl exec -i db-0 -- sh -c 'cat >/data/file && sync'",
		get: "kubectl exec db-0 -- cat /data/file",
	}
	l.live(t, func(user) {})
}

// The same story, so that the test above is known to make sense.
func TestALifeInTheSandbox(t *testing.T) {
	t.Parallel()
	u := newUser(t, "ssh")
	u.serve(t)
	u.write(t, "small.yaml", strings.Replace(u.read(t, "cluster.yaml"), "role: worker\n      count: 3", "role: worker\n      count: 1", 1))
	l := life{user: u, source: "small.yaml",
		put: "sandbox write --dir . " + claim,
		get: fmt.Sprintf("sandbox read --dir . --bytes %d %s", len(rand.Text()), claim),
	}
	var secrets map[string]string
	l.live(t, func(u user) { secrets = u.secretsOfCluster(t) })
	u.seen.lacks(t, secrets)
}

// life is what happens to a cluster after its first day, through the commands.
type life struct {
	user
	// source is the user's file, which is only read.
	source string
	// put and get are commands that write and read the database's volume.
	put, get string
}

const lifeFile = "kubepve-life-test.yaml"

func (l life) pve(t *testing.T, command string) string {
	t.Helper()
	return l.run(t, "kubectl pve "+command+" -f "+lifeFile)
}

// live calls whileUp just before the cluster is destroyed.
func (l life) live(t *testing.T, whileUp func(user)) {
	file, err := spec.ParseCluster(l.source, []byte(l.read(t, l.source)))
	check(t, err)
	save := func() {
		text, err := yaml.Marshal(file)
		check(t, err)
		l.write(t, lifeFile, string(text))
	}
	apply := func() string {
		save()
		output := l.pve(t, "apply --yes")
		l.pve(t, "plan --exit-code")
		return output
	}
	save()
	defer func() { check(t, os.Remove(filepath.Join(l.dir, lifeFile))) }()
	if plan := l.pve(t, "plan"); !strings.Contains(plan, "bootstrap") {
		t.Fatalf("the cluster exists, and this test would destroy it:\n%s", plan)
	}

	apply()
	scratch := t.TempDir()
	l.prelude = fmt.Sprintf("export KUBECONFIG=%q; ", filepath.Join(scratch, "kubeconfig"))
	l.run(t, "kubectl pve kubeconfig -f "+lifeFile+` >"$KUBECONFIG"`)
	workload := strings.Replace(database, "image: db,", "image: busybox, command: [sh, -c, 'trap exit TERM; sleep 1d & wait'],", 1)
	const running = "kubectl wait --for create pod/db-0 --timeout 10m && kubectl wait --for condition=Ready pod/db-0 --timeout 10m"
	l.run(t, "kubectl apply -f - <<'END'\n"+workload+"END\n"+running)

	good := rand.Text()
	intact := func() {
		t.Helper()
		if got := l.run(t, running+" >/dev/null && "+l.get); !strings.HasSuffix(got, good) {
			t.Fatalf("the volume holds %q, want %q", got, good)
		}
	}
	l.run(t, "printf "+good+" | "+l.put)
	// The example program snapshots, runs a command that spoils the volume and fails, and restores.
	failed := l.exits(t, 1, fmt.Sprintf(`migration default data-db-0 sh -c "printf %s | %s; exit 1"`, rand.Text(), l.put))
	contains(t, failed.stderr, "the volume is as it was before")
	intact()

	workers := &file.Spec.Pools[len(file.Spec.Pools)-1]
	workers.Count++
	save()
	contains(t, l.run(t, "cluster "+lifeFile), "steps are done")
	resolved, err := file.Resolve()
	check(t, err)
	added, plane := resolved.Nodes[len(resolved.Nodes)-1].Name, resolved.ControlPlanes()[1].Name
	contains(t, l.pve(t, "inventory"), added+" ansible_host=")
	contains(t, l.pve(t, "render talos --out "+scratch), filepath.Join(scratch, added+".yaml"))

	workers.Count--
	workers.Memory = spec.Size(resolved.Nodes[len(resolved.Nodes)-1].Memory) + spec.GiB
	contains(t, apply(), "- delete ", added, "[reboots]", "vm.memory")
	contains(t, l.pve(t, "node replace --yes "+plane), "etcd was backed up to")
	intact()

	backup := strings.TrimSpace(l.pve(t, "etcd backup"))
	l.run(t, "kubectl create configmap later")
	l.pve(t, "etcd restore --yes "+backup)
	apply()
	contains(t, l.exits(t, 1, "kubectl get configmap later").stderr, "not found")
	intact()

	l.run(t, "kubectl delete statefulset/db && kubectl delete pvc/data-db-0 && kubectl wait --for delete pv --all --timeout 5m")
	whileUp(l.user)
	l.pve(t, "destroy --yes")
	contains(t, l.pve(t, "destroy --yes"), "nothing to do")
}
