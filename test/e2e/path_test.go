package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

const (
	claim = "default/data-db-0"
	// bare makes a command fall back on the driver's own Secret.
	bare = "unset PROXMOX_VE_ENDPOINT PROXMOX_VE_API_TOKEN KUBEPVE_PROXMOX_CA; "
)

const database = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: db, volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 512Mi}}}
`

// journey is one user's way from an empty Proxmox to a restored volume and back.
type journey struct {
	user
	storage, version string
	secrets          map[string]string
	identity         age.Identity
}

func TestOneFileGivesAClusterAndAVolumeComesBack(t *testing.T) {
	t.Parallel()
	for _, j := range []journey{{storage: "lvmthin", version: "8"}, {storage: "dir", version: "9"}} {
		t.Run(j.storage+" on Proxmox "+j.version, func(t *testing.T) {
			t.Parallel()
			j.user = newUser(t, "talosctl", "helm", "ssh", "mke2fs")
			stop := j.serve(t, "--storage", j.storage, "--proxmox", j.version)
			j.plantSecrets(t)
			for _, step := range []struct {
				name string
				run  func(*testing.T)
			}{
				{"plan shows every VM and changes nothing", j.plan},
				{"apply brings six nodes up", j.apply},
				{"talosctl and helm see the cluster", j.otherTools},
				{"a second plan finds nothing to do", j.replan},
				{"a spoilt volume is restored", j.restore},
				{"volumes shows it and doctor finds nothing", j.audit},
				{"every other command runs", j.otherCommands},
				{"a volume moves, and is backed up", j.backUp},
				{"destroy keeps only the claims' disks", j.destroy},
				{"after the storage is wiped, recover brings every byte back", j.recover},
				{"the sandbox ends all that it started", stop},
				{"another cluster is adopted and released", j.adopt},
				{"no secret was printed or sent", j.secretsStayed},
				{"every request fits the API's schema", j.requestsFit},
			} {
				if !t.Run(step.name, step.run) {
					return
				}
			}
		})
	}
}

var nodes = []string{"lab-cp-1", "lab-cp-2", "lab-cp-3", "lab-worker-1", "lab-worker-2", "lab-worker-3"}

func (j journey) plan(t *testing.T) {
	plan := j.exits(t, 2, "kubectl pve plan -f cluster.yaml --exit-code -v")
	contains(t, plan.stdout, nodes...)
	contains(t, plan.stdout, "others and reserve", "107 GiB of 128 GiB", "keeps quorum (2 of 3)")
	if trace := plan.stderr; !strings.Contains(trace, "GET ") || strings.Contains(trace, "POST ") || strings.Contains(trace, "PUT ") {
		t.Errorf("want only reads, got:\n%s", trace)
	}
	contains(t, j.exits(t, 1, "kubectl pve apply -f cluster.yaml </dev/null").stderr, "--yes")
	if files, _ := filepath.Glob(filepath.Join(j.dir, "*secrets*")); len(files) > 0 {
		t.Errorf("%s was written", files)
	}
}

func (j journey) apply(t *testing.T) {
	contains(t, j.run(t, "kubectl pve plan -f cluster.yaml -o markdown"), nodes...)
	progress := j.exits(t, 0, `kubectl pve apply -f cluster.yaml --yes -v --plan-id "$(kubectl pve plan -f cluster.yaml | sed -n 's/^Plan ID: //p')"`).stderr
	contains(t, progress, nodes...)
	if strings.Contains(progress, "\x1b") {
		t.Error("a pipe got terminal escapes")
	}
	j.fetchKubeconfig(t)
	j.run(t, `kubectl create secret generic passphrase -n csi-proxmox --from-literal encryption-passphrase="$PASSPHRASE"`)

	got := j.run(t, `kubectl get nodes -o jsonpath='{range .items[*]}{.spec.providerID} `+
		`{.metadata.labels.topology\.kubernetes\.io/zone} {.status.conditions[?(@.type=="Ready")].status}{"\n"}{end}'`)
	if ids := find(t, got, `proxmox://sandbox/(\d+) pve\d True`, len(nodes)); len(slices.Compact(slices.Sorted(slices.Values(ids)))) != len(nodes) {
		t.Errorf("provider IDs repeat:\n%s", got)
	}
	if zones := find(t, got, `(pve\d)`, 3)[:3]; len(slices.Compact(slices.Sorted(slices.Values(zones)))) != 3 {
		t.Errorf("the control planes are on %v", zones)
	}
	contains(t, j.run(t, "kubectl pve status -f cluster.yaml -v"), nodes...)
	maps.Copy(j.secrets, j.secretsOfCluster(t, j.identity))
}

func (j journey) fetchKubeconfig(t *testing.T) {
	// The endpoint's name is known only to the test's own zone.
	vip := find(t, j.read(t, "cluster.yaml"), `vip: ([\d.]+)`, 1)[0]
	j.run(t, `kubectl pve kubeconfig -f cluster.yaml -v | sed 's|//k8s.example.com:|//`+vip+`:|' >"$KUBECONFIG"`)
}

func (j journey) otherTools(t *testing.T) {
	j.run(t, "kubectl pve talosconfig -f cluster.yaml -v >talosconfig")
	address := j.run(t, `kubectl get node lab-cp-1 -o jsonpath='{.status.addresses[?(@.type=="InternalIP")].address}'`)
	_, server, _ := strings.Cut(j.run(t, "talosctl --talosconfig talosconfig version --nodes "+address), "Server:")
	contains(t, server, find(t, j.read(t, "cluster.yaml"), `version: (v1\.\S+)`, 1)[0])

	releases := j.run(t, "helm list --all-namespaces --deployed --short")
	contains(t, releases, "cilium", "talos-cloud-controller-manager", "proxmox-cloud-controller-manager", "proxmox-csi-plugin")
	j.run(t, "helm get values proxmox-csi-plugin -n csi-proxmox && helm get manifest proxmox-csi-plugin -n csi-proxmox")
}

func (j journey) replan(t *testing.T) {
	var plan struct{ Steps []json.RawMessage }
	output := j.run(t, "kubectl pve plan -f - --exit-code -o json <cluster.yaml")
	if err := json.Unmarshal([]byte(output), &plan); err != nil || plan.Steps == nil || len(plan.Steps) > 0 {
		t.Errorf("%v:\n%s", err, output)
	}
}

func (j journey) restore(t *testing.T) {
	good, bad := strings.Repeat(rand.Text(), 4000), strings.Repeat(rand.Text(), 4000)
	holds := func(want string) {
		t.Helper()
		j.run(t, fmt.Sprintf("sandbox read --dir . --bytes %d %s >read", len(want), claim))
		if got := j.read(t, "read"); got != want {
			t.Fatalf("the volume holds %.26q, want %.26q", got, want)
		}
	}
	j.write(t, "good", good)
	j.write(t, "bad", bad)
	j.write(t, "database.yaml", database)
	j.run(t, "kubectl apply -f database.yaml && kubectl rollout status statefulset/db --timeout 5m")
	const identity = "kubectl get pvc data-db-0 -o jsonpath='{.metadata.uid} {.spec.volumeName}'"
	before := j.run(t, identity)

	j.run(t, "sandbox write --dir . "+claim+" <good")
	create := "kubectl pve snapshot create data-db-0 --name before-upgrade -v"
	if j.storage == "dir" {
		create += " --quiesce --yes --min-free 0" // the pool is this machine's own disk
	}
	j.run(t, create)
	j.run(t, "sandbox write --dir . "+claim+" <bad")
	holds(bad)

	j.run(t, "kubectl pve snapshot export data-db-0 --snapshot before-upgrade -v >image")
	j.run(t, fmt.Sprintf("cmp -n %d good image && rm image", len(good)))

	j.run(t, "kubectl pve restore data-db-0 --snapshot before-upgrade --yes -v")
	holds(good)
	if after := j.run(t, identity); after != before {
		t.Errorf("the claim was %s and is %s", before, after)
	}
	contains(t, j.run(t, "kubectl get pod db-0"), "1/1", "Running")

	contains(t, j.run(t, bare+"kubectl pve snapshot list -v"), "data-db-0", "before-upgrade")
	if j.storage == "dir" {
		j.run(t, bare+"kubectl pve restore data-db-0 --undo --yes")
		holds(bad)
	}
}

func (j journey) audit(t *testing.T) {
	contains(t, j.run(t, bare+"kubectl pve volumes -v"), "data-db-0", "Attached", "scsi1")
	j.run(t, "kubectl pve doctor -v")
}

// otherCommands is there for the search for secrets, so one storage is enough.
func (j journey) otherCommands(t *testing.T) {
	if j.storage != "dir" {
		return
	}
	j.write(t, "placement.yaml", "{apiVersion: kubepve.dev/v1alpha1, kind: Placement, "+
		"hosts: [{name: a, cpu: 1, memory: 1Gi}], groups: [{name: g, count: 1, cpu: 1, memory: 1Gi}]}")
	for _, command := range []string{
		"version",
		"init --name other --vip 192.0.2.10 -f -",
		"validate -f cluster.yaml",
		"place -f placement.yaml",
		"inventory -f cluster.yaml",
		"render talos -f cluster.yaml --out rendered",
		"place -f cluster.yaml --headroom worker",
		"kubeconfig -f cluster.yaml --merge --kubeconfig merged --user reader --lifetime 1h",
		"talosconfig -f cluster.yaml --merge --talosconfig merged-talos --role os:reader",
		"snapshot list --space",
		"snapshot browse data-db-0 --snapshot before-upgrade --dry-run",
		"snapshot clean -A --yes",
		"host drain pve1 -f cluster.yaml --dry-run",
		"host resume pve1 -f cluster.yaml --dry-run",
		"node reboot lab-worker-1 -f cluster.yaml --dry-run",
		"stop -f cluster.yaml --dry-run",
		"start -f cluster.yaml --dry-run",
		"snapshot prune -A --keep-last 1 --keep-undo-last 1 --yes",
		"snapshot delete data-db-0 --name before-upgrade --yes",
		"snapshot manifests cronjob --image registry.example.com/kubepve --ssh-secret ssh",
		"snapshot manifests fence",
		"backup manifests rbac --role backup",
		"backup manifests cronjob --image registry.example.com/kubepve --ssh-secret ssh --repository s3://backups --repository-secret keys",
		"backup manifests systemd --repository /srv/backups",
		"snapshot manifests rbac --role restore",
		"snapshot manifests systemd --keep-last 1",
	} {
		j.run(t, "kubectl pve "+command+" -v")
	}
	// These print their plans and stop. TestALifeInTheSandbox carries them out.
	backup := strings.TrimSpace(j.run(t, "kubectl pve etcd backup -f cluster.yaml -v"))
	contains(t, j.exits(t, 1, "kubectl pve host evacuate pve3 -f cluster.yaml --dry-run -v").stderr, "up to 2 control planes for each host")
	for _, command := range []string{"etcd restore " + backup, "node replace lab-cp-2"} {
		contains(t, j.exits(t, 1, "kubectl pve "+command+" -f cluster.yaml -v </dev/null").stderr, "--yes")
	}
	j.write(t, "function.yaml", "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\nfunctionConfig:\n  "+
		strings.ReplaceAll(j.read(t, "cluster.yaml"), "\n", "\n  "))
	// The protocol hands the function's config back, and kustomize drops it.
	contains(t, j.run(t, "kustomize-fn <function.yaml | sed '/^functionConfig:/,$d'"), "kind: StorageClass")
}

func (j journey) destroy(t *testing.T) {
	volume := j.run(t, "kubectl get pvc data-db-0 -o jsonpath='{.spec.volumeName}'")
	contains(t, j.run(t, "kubectl pve destroy -f cluster.yaml --yes -v"), volume)

	pve := j.proxmox(t)
	guests, err := pve.Guests(t.Context())
	if err != nil || len(guests) > 0 {
		t.Errorf("guests after destroy: %v, %v", guests, err)
	}
	users, err := pve.Users(t.Context())
	if err != nil || strings.Contains(fmt.Sprint(users), "-lab-") {
		t.Errorf("users after destroy: %v, %v", users, err)
	}
	var left []string
	for _, host := range []string{"pve1", "pve2", "pve3"} {
		for _, storage := range []string{"local", "local-lvm", "data"} {
			volumes, err := pve.Volumes(t.Context(), host, storage, "")
			check(t, err)
			for _, v := range volumes {
				// Talos's image is shared with other clusters.
				if !strings.HasSuffix(string(v.ID), "nocloud-amd64.iso") {
					left = append(left, string(v.ID))
				}
			}
		}
	}
	// Where there was a drill, a second volume and its disk from before the move are left too.
	if want := map[string]int{"lvmthin": 1, "dir": 3}[j.storage]; len(left) != want || !strings.Contains(strings.Join(left, " "), volume) {
		t.Errorf("volumes after destroy: %q", left)
	}
}

func (j journey) secretsStayed(t *testing.T) {
	j.seen.add("the requests to Proxmox", j.read(t, "requests.json"))
	j.seen.lacks(t, j.secrets)
	if j.storage == "dir" {
		j.seen.hasEveryCommand(t)
	}
}

func (j journey) requestsFit(t *testing.T) {
	schema, requests := testenv.Data(t, "pve-api-"+j.version+".json"), j.requests(t)
	if !slices.ContainsFunc(requests, func(r proxmoxtest.Request) bool { return strings.HasSuffix(r.Path, "/download-url") }) {
		t.Fatalf("the log of %d requests is not whole", len(requests))
	}
	check(t, proxmoxtest.CheckRequests(schema, requests))
}

func TestKustomizeGivesTheStorageClasses(t *testing.T) {
	t.Parallel()
	u := newUser(t, "kustomize")
	output := u.run(t, "kustomize build --enable-alpha-plugins --enable-exec '"+filepath.Join(tools.Checkout(), "examples", "kustomize")+"'")
	contains(t, output, "kind: StorageClass", "provisioner: csi.proxmox.sinextra.dev")
}
