package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/testenv"
)

func (u *user) kubectl(stdin, line string) (string, error) {
	args := append([]string{"--kubeconfig", u.Kubeconfig, "--cache-dir", u.TempDir(), "-n", u.namespace}, strings.Fields(line)...)
	cmd := exec.CommandContext(u.Context(), testenv.Tool(u.T, "kubectl"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", line, err, out)
	}
	return string(out), err
}

func (u *user) mustKubectl(stdin, line string) string {
	u.Helper()
	out, err := u.kubectl(stdin, line)
	u.must(err)
	return out
}

// as returns the user with a role's rights alone, and no Proxmox token.
func (u *user) as(role string) *user {
	u.Helper()
	name := u.namespace + "-" + role
	rbac := u.run("snapshot manifests rbac -n $NS --driver-secret csi-proxmox/proxmox-csi-plugin --role " + role + " --name " + name)
	u.must(u.Apply(u.Context(), rbac.stdout))
	account, err := u.ServiceAccountConfig(u.Context(), u.namespace, name)
	u.must(err)
	config, err := clientcmd.LoadFromFile(u.Kubeconfig)
	u.must(err)
	for name := range config.AuthInfos {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: account.BearerToken}
	}
	path := filepath.Join(u.TempDir(), "kubeconfig")
	u.must(clientcmd.WriteToFile(*config, path))
	limited := u.with(map[string]string{"KUBECONFIG": path, "PROXMOX_VE_ENDPOINT": "", "PROXMOX_VE_API_TOKEN": ""})
	u.eventually("the role to take effect", func() bool { return limited.try("snapshot list -n $NS -l none").code == 0 })
	return limited
}

func (u *user) eventually(what string, check func() bool) {
	u.Helper()
	u.must(wait.For(u.Context(), 3*time.Minute, what, func(context.Context) error {
		if !check() {
			return errors.New("it is not so")
		}
		return nil
	}))
}

func (u *user) statefulSet() *appsv1.StatefulSet {
	u.Helper()
	set, err := u.Client.AppsV1().StatefulSets(u.namespace).Get(u.Context(), "db", metav1.GetOptions{})
	u.must(err)
	return set
}

// admits reports whether a new pod may use the claim.
func (u *user) admits(claim string) bool {
	_, err := u.kubectl(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": {"containers": [{"name": "a", "image": "a"}],
		"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "`+claim+`"}}]}}`, "create --dry-run=server --validate=false -f -")
	return err == nil
}

const (
	journalType = "crd/restores.kubepve.dev"
	policy      = "validatingadmissionpolicy/restore-fence.kubepve.dev"
	binding     = "validatingadmissionpolicybinding/restore-fence.kubepve.dev"
)

// This changes the whole cluster, so it runs before the parallel tests.
func TestTheFenceThroughItsWholeLife(t *testing.T) {
	u := newUser(t)
	u.start(sandbox.Workload{Name: "db", Kind: sandbox.StatefulSet, Replicas: 2})
	restorer, scaler := u.as("restore"), u.as("restore-scale")
	restored := func(by *user, flags string) outcome {
		t.Helper()
		u.write("data-db-1", "evil")
		got := by.run("restore data-db-1 -n $NS --snapshot s --yes " + flags)
		u.holds("data-db-1", "good")
		return got
	}
	const quiesce = "snapshot create sts/db -n $NS --quiesce --min-free 0 --name s --yes"

	t.Log("It is offered, and someone who may not install it is told who can.")
	u.refused(quiesce+" --install-fence=false", "not installed")
	restorer.refused(quiesce, "snapshot manifests fence | kubectl apply")
	mentions(t, u.run(quiesce).stderr, "Install the restore fence")
	if missing, err := fence.Missing(t.Context(), u.Config); err != nil || len(missing) > 0 {
		t.Fatalf("after installing, %q are missing: %v", missing, err)
	}

	t.Log("Without the policy, workloads are scaled down and back.")
	u.mustKubectl("", "delete "+policy)
	generation := u.statefulSet().Generation
	mentions(t, restored(scaler, "").stderr, "scaled to zero instead of fenced", "Argo CD")
	if set := u.statefulSet(); *set.Spec.Replicas != 2 || set.Generation != generation+2 {
		t.Errorf("%d replicas after %d changes, want 2 after 2", *set.Spec.Replicas, set.Generation-generation)
	}
	u.must(u.WaitReady(t.Context(), u.namespace, "data-db-0"))

	t.Log("Installed again, it serves the narrow role, and no workload is changed.")
	u.mustKubectl(u.run("snapshot manifests fence").stdout, "apply --validate=strict -f -")
	generation = u.statefulSet().Generation
	mentions(t, restored(restorer, "").stderr, "checking that the fence is live")
	if got := u.statefulSet().Generation; got != generation {
		t.Errorf("the StatefulSet was changed %d times", got-generation)
	}

	t.Log("A journal from a newer program is refused, and still fences its claim.")
	u.mustKubectl(`{"apiVersion": "kubepve.dev/v1alpha1", "kind": "Restore",
		"metadata": {"name": "data-db-0", "labels": {"kubepve.dev/fence": "true"}}, "spec": {"format": 2}}`, "create -f -")
	u.refused("restore data-db-0 -n $NS --abort --yes", "format 2", "newer")
	u.eventually("the fence to hold", func() bool { return !u.admits("data-db-0") })

	t.Log("Half removed, it blocks nobody else.")
	for _, part := range []string{journalType, binding} {
		u.mustKubectl("", "delete "+part)
		if !u.admits("data-db-1") {
			t.Errorf("without %s, another claim's pod is refused", part)
		}
		u.eventually("the fence to fall", func() bool { return u.admits("data-db-0") })
	}
}

func TestTheCronJobsCommandLineWorksUnderItsRole(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.start(sandbox.Workload{Name: "a", Kind: sandbox.Unused})
	var pushed atomic.Value
	gateway := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { pushed.Store(r.URL.Path) }))
	defer gateway.Close()

	manifest := u.run("snapshot manifests cronjob -n $NS --image registry.example.com/kubepve --ssh-secret ssh --schedule @yearly " +
		"--include-namespace $NS --keep-last 1 --keep-undo-within 0h30m --pushgateway " + gateway.URL).stdout
	u.mustKubectl("", "label namespace "+u.namespace+" pod-security.kubernetes.io/warn=restricted")
	u.mustKubectl(manifest, "create --validate=strict --warnings-as-errors -f -")
	var job batchv1.CronJob
	u.must(yaml.UnmarshalStrict([]byte(manifest), &job))

	// The Secret's two files are the sandbox's own.
	secret, hosts := t.TempDir(), filepath.Dir(u.env["KUBEPVE_SSH_CONFIG"])
	u.must(os.Link(filepath.Join(hosts, "id_ed25519"), filepath.Join(secret, "ssh-privatekey")))
	u.must(os.Link(filepath.Join(hosts, "known_hosts"), filepath.Join(secret, "known_hosts")))
	container := job.Spec.JobTemplate.Spec.Template.Spec.Containers[0]
	line := strings.ReplaceAll(strings.Join(container.Args, " "), container.VolumeMounts[0].MountPath, secret) + " --min-free 0"
	// The job logs in as root, and the sandbox's hosts have another account.
	line = strings.Replace(line, "--ssh-user=root", "--ssh-user=proxmox", 1)

	account := u.as("snapshot")
	account.run("snapshot create a -n $NS --min-free 0 --name before-upgrade")
	account.run(line, "of 1 claim")
	time.Sleep(time.Second) // Generated names go by the second.
	account.run(line, "of 1 claim", "Pruned 1 snapshot")
	account.run("snapshot list -n $NS", "before-upgrade")
	if got := pushed.Load(); got != "/metrics/job/kubepve-snapshot-create" {
		t.Errorf("metrics were pushed to %v", got)
	}

	account.refused("restore a -n $NS --latest --to b --yes", "forbidden")
	u.as("clone").run("restore a -n $NS --latest --to b --yes")
	u.holds("b", "good")
}

func TestNoRoleCanRunAPodOrReadOtherSecrets(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.as("restore-scale")
	account := "system:serviceaccount:" + u.namespace + ":" + u.namespace + "-restore-scale"
	for question, want := range map[string]string{
		"delete pods": "yes", "create pods": "no", "patch statefulsets": "no", "get secrets": "no", "delete persistentvolumeclaims": "no",
	} {
		if got, _ := u.kubectl("", "auth can-i --as "+account+" "+question); !strings.HasPrefix(got, want) {
			t.Errorf("may it %s? %q, want %s", question, got, want)
		}
	}
}
