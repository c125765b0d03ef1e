package existing_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/existing"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox"
)

const (
	controller = "/apis/apps/v1/namespaces/csi-proxmox/deployments/proxmox-csi-plugin-controller"
	nodePlugin = "/apis/apps/v1/namespaces/csi-proxmox/daemonsets/proxmox-csi-plugin-node"
	releases   = "/api/v1/namespaces/csi-proxmox/secrets"
	classes    = "/apis/storage.k8s.io/v1/storageclasses/"
)

// The steps are one cluster's life, so each needs those before it.
func TestTheExistingClusterExample(t *testing.T) {
	t.Parallel()
	h := newHomelab(t, sandbox.ExistingOptions{Nodes: 7, NoDriver: true, NoLabels: true, NoProviderID: true})
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"every problem is listed before anything changes", h.refusesBadInput},
		{"the plan labels the nodes before it installs the driver", h.plansInOrder},
		{"a token that can only read makes the same plan", h.plansWithAReadOnlyToken},
		{"a first install that fails is removed again", h.installsAtomically},
		{"apply leaves nothing to do", h.apply},
		{"the driver is as the file says", h.hasTheDriver},
		{"the classes and the passphrase are as the file says", h.hasTheClasses},
		{"each node has its topology, with no table kept by hand", h.hasTheLabels},
		{"restores and snapshots have their objects", h.canRestore},
		{"a volume can be made over verified TLS", h.servesVolumes},
		{"a plugin that started before its label is restarted", h.restartsALatePlugin},
		{"what would strand the volumes is refused", h.guardsTheVolumes},
		{"another file cannot take the driver until it is handed over", h.keepsItsOwner},
		{"a plan that is edited or stale is refused, and its inputs are read once", h.runsWhatWasApproved},
		{"a token is made when asked, and revoked once it is not wanted", h.makesAToken},
		{"a schedule that leaves the file stops", h.dropsTheSchedule},
		{"a fence of a later version is left alone", h.keepsANewerFence},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (h *homelab) refusesBadInput(t *testing.T) {
	pve := h.Sandbox.Proxmox
	h.with(t, func(s *spec.ProxmoxCSISpec) {
		s.Proxmox.Token = spec.Literal(pve.AddToken("reader@pve!cli", proxmoxtest.Grant{Path: "/", Privileges: []string{"VM.Audit", "Datastore.Audit"}}))
		s.DriverToken = spec.DriverToken{Create: true}
		s.StorageClasses = []spec.StorageClass{
			{Name: "a", Storage: "local-lmv"},
			{Name: "b", Storage: "local-lvm", Format: "qcow2", Replicate: &spec.Replication{Zones: []string{"pve1", "pve9"}}},
		}
	})
	contains(t, h.plan(t), "error: ",
		"existing-cluster.yaml:18: spec.storageClasses[0].storage: Proxmox has no enabled storage local-lmv", "it has data, local-lvm",
		"keeps no files", "only ZFS can be replicated", "no host pve9", "lacks Permissions.Modify on /",
		"external-secrets.io/v1, which the cluster does not serve")
	h.file.Spec.DriverToken, h.file.Spec.Chart.Version = spec.DriverToken{}, "9.9.9"
	contains(t, h.plan(t), "there is no Secret csi-proxmox/proxmox-csi-plugin", "no such version; its newest are 0.5.9")
}

func (h *homelab) plansInOrder(t *testing.T) {
	if err := h.Apply(t.Context(), string(must(os.ReadFile("testdata/externalsecrets.yaml")))); err != nil {
		t.Fatal(err)
	}
	h.holds(t, "/apis/external-secrets.io/v1", "{.resources[0].kind}", "ExternalSecret")
	var plan string
	if err := wait.For(t.Context(), time.Minute, "discovery", func(context.Context) error {
		if plan = h.plan(t); strings.HasPrefix(plan, "error") {
			return errors.New(plan)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	contains(t, plan, "[update node existing-1 ", "existing-7 create token csi create addon proxmox-csi-plugin "+
		"create kubernetes restore-fence create kubernetes restore-access create kubernetes snapshot-schedule create kubernetes backup-schedule]",
		"scheduled backups fail until Secret csi-proxmox/kubepve-repository holds KUBEPVE_REPOSITORY_PASSWORD and AWS_ACCESS_KEY_ID",
		"by its SMBIOS UUID", "scheduled snapshots fail until Secret csi-proxmox/kubepve-ssh holds")
	if _, secret, _ := strings.Cut(h.driverToken, "="); strings.Contains(plan, secret) {
		t.Error("the plan shows the token")
	}
	contains(t, h.read(t, "/api/v1/namespaces/csi-proxmox", "{.kind}"), "could not find")
	h.holds(t, "/api/v1/nodes", `{.items[*].metadata.labels.topology\.kubernetes\.io/zone}`, "")
}

func (h *homelab) installsAtomically(t *testing.T) {
	h.with(t, func(s *spec.ProxmoxCSISpec) {
		s.Timeout = spec.Duration(time.Second)
		s.Values = map[string]any{"controller": map[string]any{"replicas": 3, "plugin": map[string]any{"image": map[string]any{"tag": "broken"}}}}
	})
	contains(t, h.plan(t), "ignores the value controller.replicas; the nearest that it reads is replicaCount")
	contains(t, fmt.Sprint(h.tryApply(t)), "gave up after 1s", "proxmox-csi-plugin-controller", "the release was removed again")
	h.holds(t, releases, "{.items[*].metadata.name}", "proxmox-csi-plugin")
	h.holds(t, classes, "{.items[*].metadata.name}", "")

	labelled := slices.IndexFunc(h.events, func(e progress.Event) bool { return e.Subject == "existing-7" })
	if installing := slices.IndexFunc(h.events, func(e progress.Event) bool { return e.Subject == csi.ChartName }); labelled < 0 || labelled > installing {
		t.Errorf("the labels did not come first: %v", h.events)
	}
}

func (h *homelab) hasTheDriver(t *testing.T) {
	must(h.Client.CoreV1().Namespaces().Patch(t.Context(), "csi-proxmox", types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"theirs":"kept","team":"changed"}}}`), metav1.PatchOptions{}))
	h.apply(t)
	h.holds(t, "/api/v1/namespaces/csi-proxmox", "{.metadata.labels}",
		`{"kubernetes.io/metadata.name":"csi-proxmox","pod-security.kubernetes.io/enforce":"privileged","team":"platform","theirs":"kept"}`)
	h.holds(t, releases, `{.items[?(@.metadata.labels.owner=="helm")].metadata.labels.status}`, "deployed")
	h.holds(t, controller, `{.status.readyReplicas} {.spec.template.spec.containers[0].resources}`,
		`2 {"limits":{"cpu":"100m","memory":"128Mi"},"requests":{"cpu":"10m","memory":"32Mi"}}`)
	h.holds(t, nodePlugin, "{.status.numberReady} {.spec.template.spec.containers[0].resources}",
		`7 {"limits":{"memory":"1280Mi"},"requests":{"memory":"1Gi"}}`)
	if vms := len(h.Sandbox.Proxmox.Guests()); vms != 7 {
		t.Errorf("there are %d VMs", vms)
	}
	h.with(t, func(s *spec.ProxmoxCSISpec) { s.Chart.Version = "0.5.8" })
	contains(t, h.plan(t), `{"path":"chart","from":"0.5.9","to":"0.5.8"}`)
}

func (h *homelab) hasTheClasses(t *testing.T) {
	const (
		template = `{.provisioner} {.reclaimPolicy} {.volumeBindingMode} {.allowVolumeExpansion} {.metadata.annotations.resize\.topolvm\.io/enabled} {.parameters}`
		shared   = `csi.proxmox.sinextra.dev Retain WaitForFirstConsumer true true {"cache":"none","csi.storage.k8s.io/fstype":"ext4",`
	)
	h.holds(t, classes+"proxmox", template, shared+`"storage":"local-lvm"}`)
	h.holds(t, classes+"proxmox-encrypted", template, shared+
		`"csi.storage.k8s.io/node-expand-secret-name":"volume-passphrase","csi.storage.k8s.io/node-expand-secret-namespace":"kube-system",`+
		`"csi.storage.k8s.io/node-stage-secret-name":"volume-passphrase","csi.storage.k8s.io/node-stage-secret-namespace":"kube-system",`+
		`"storage":"local-lvm"}`)
	h.holds(t, "/apis/external-secrets.io/v1/namespaces/kube-system/externalsecrets/volume-passphrase", "{.spec}",
		`{"data":[{"remoteRef":{"key":"storage/luks","property":"passphrase"},"secretKey":"encryption-passphrase"}],"refreshInterval":"1h",`+
			`"secretStoreRef":{"kind":"ClusterSecretStore","name":"vault"},`+
			`"target":{"creationPolicy":"Owner","deletionPolicy":"Retain","name":"volume-passphrase"}}`)

	h.with(t, func(s *spec.ProxmoxCSISpec) {
		external := *s.Encryption.ExternalSecret
		external.APIVersion = "external-secrets.io/v1beta1"
		s.Encryption = &spec.Encryption{Secret: s.Encryption.Secret, ExternalSecret: &external}
	})
	contains(t, h.plan(t), "is external-secrets.io/v1beta1, but the cluster serves external-secrets.io/v1")
}

func (h *homelab) hasTheLabels(t *testing.T) {
	for _, node := range must(h.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})).Items {
		region, zone := csi.NodeTopology(node.Labels)
		vmid, _ := csi.NodeVMID(&node)
		got := fmt.Sprintln(region, zone, vmid, node.Labels[csi.LabelAttachmentLimit], node.Labels["node.csi.proxmox.sinextra.dev/name"])
		if want := fmt.Sprintln("homelab", "pve1", h.VMID(node.Name), 28, node.Name); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	h.holds(t, "/apis/storage.k8s.io/v1/csinodes", "{.items[*].spec.drivers[0].allocatable.count}", "28 28 28 28 28 28 28")
}

func (h *homelab) canRestore(t *testing.T) {
	h.holds(t, "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies", "{.items[*].spec.paramKind.kind}", "Restore")
	const token = "/api/v1/namespaces/kube-system/secrets/pvc-restore-token"
	h.holds(t, token, `{.type} {.metadata.annotations.kubernetes\.io/service-account\.name}`, "kubernetes.io/service-account-token pvc-restore")

	var secret *corev1.Secret
	if err := wait.For(t.Context(), time.Minute, "the token", func(ctx context.Context) (err error) {
		if secret, err = h.Client.CoreV1().Secrets("kube-system").Get(ctx, "pvc-restore-token", metav1.GetOptions{}); err == nil && len(secret.Data["token"]) == 0 {
			err = errors.New("it is empty")
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	config := rest.AnonymousClientConfig(h.Config)
	config.BearerToken = string(secret.Data["token"])
	account := kubernetes.NewForConfigOrDie(config)
	for action, want := range map[authorizationv1.ResourceAttributes]bool{
		{Verb: "list", Resource: "pods"}:                             true,
		{Verb: "create", Group: "kubepve.dev", Resource: "restores"}: true,
		{Verb: "create", Resource: "pods"}:                           false,
		{Verb: "list", Resource: "secrets"}:                          false,
	} {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &action}}
		if got := must(account.AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})).Status.Allowed; got != want {
			t.Errorf("may it %s %s: %t", action.Verb, action.Resource, got)
		}
	}
	if found, err := csi.Find(t.Context(), account); err != nil || found.Config.Clusters[0].RevealToken() != h.driverToken || len(found.CA) == 0 {
		t.Errorf("the account cannot reach Proxmox as the driver does: %+v, %v", found, err)
	}

	job := h.read(t, "/apis/batch/v1/namespaces/csi-proxmox/cronjobs/kubepve-snapshot", "{.spec.schedule} {.spec.jobTemplate.spec.template.spec}")
	contains(t, job, "@daily", "--all-namespaces", "--exclude-namespace=scratch", "--keep-within=14d", "http://pushgateway.monitoring:9091")
	job = h.read(t, "/apis/batch/v1/namespaces/csi-proxmox/cronjobs/kubepve-backup", "{.spec.jobTemplate.spec.template.spec}")
	contains(t, job, `"backup","create"`, "--repository=s3://backups/homelab", "--keep-monthly=6", `"serviceAccountName":"kubepve-backup"`)
}

func (h *homelab) servesVolumes(t *testing.T) {
	found := must(csi.Find(t.Context(), h.Client))
	if connection := found.Config.Clusters[0]; connection.Insecure || connection.Region != "homelab" || connection.RevealToken() != h.driverToken {
		t.Errorf("the driver's connection is %+v", connection)
	}
	h.runVolume(t)
}

func (h *homelab) runVolume(t *testing.T) {
	namespace := h.Namespace(t)
	must(h.Run(t.Context(), sandbox.Workload{Namespace: namespace, Name: "db", Class: "proxmox"}))
	contains(t, must(h.Volume(t.Context(), namespace, "db")).Handle, "homelab/pve1/local-lvm/vm-9999-pvc-")
}

func (h *homelab) restartsALatePlugin(t *testing.T) {
	must(h.Client.CoreV1().Nodes().Patch(t.Context(), "existing-2", types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, csi.LabelAttachmentLimit), metav1.PatchOptions{}))
	if err := h.Client.CoreV1().Pods("csi-proxmox").DeleteCollection(t.Context(), metav1.DeleteOptions{},
		metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=node", FieldSelector: "spec.nodeName=existing-2"}); err != nil {
		t.Fatal(err)
	}
	const csiNode, limit = "/apis/storage.k8s.io/v1/csinodes/existing-2", "{.spec.drivers[0].allocatable.count}"
	h.holds(t, csiNode, limit, "24")
	contains(t, h.plan(t), "[update node existing-2 update kubernetes csinode/existing-2]")
	h.apply(t)
	h.holds(t, csiNode, limit, "28")
}

func (h *homelab) guardsTheVolumes(t *testing.T) {
	h.with(t, func(s *spec.ProxmoxCSISpec) { s.Proxmox.Region = "renamed" })
	contains(t, h.plan(t), "error: ", `are in region "homelab"`, "could no longer be attached")
	h.file.Spec.Proxmox.Region, h.file.Spec.OwnerVMID = "homelab", 8888
	contains(t, h.plan(t), "error: ", "spec.ownerVMID: it would be 8888", "belongs to 9999")
	h.file.Spec.Enabled = new(false)
	contains(t, h.plan(t), "error: ", "it is turned off, but still has 1 volume")
}

func (h *homelab) keepsItsOwner(t *testing.T) {
	claim := func(value string) {
		must(h.Client.CoreV1().Namespaces().Patch(t.Context(), "kube-system", types.MergePatchType,
			[]byte(`{"metadata":{"annotations":{"kubepve.dev/driver-owner":`+value+`}}}`), metav1.PatchOptions{}))
	}
	h.file.Metadata.Name = "other"
	contains(t, h.plan(t), "error: ", "managed by the ProxmoxCSI file named homelab",
		"kubectl annotate namespace kube-system --overwrite kubepve.dev/driver-owner=ProxmoxCSI/other")
	claim(`"ProxmoxCSI/other"`)
	contains(t, h.plan(t), "[] ")
	h.file.Metadata.Name = "homelab"
	contains(t, h.plan(t), "error: ", "managed by the ProxmoxCSI file named other")

	// Without a claim, the release's label still tells the kinds of file apart.
	claim("null")
	contains(t, h.plan(t), "[] ")
	label := func(kind string) {
		for _, release := range must(h.Client.CoreV1().Secrets("csi-proxmox").List(t.Context(), metav1.ListOptions{LabelSelector: "owner=helm"})).Items {
			release.Labels["kubepve.dev/managed"] = kind
			must(h.Client.CoreV1().Secrets("csi-proxmox").Update(t.Context(), &release, metav1.UpdateOptions{}))
		}
	}
	label("Cluster")
	contains(t, h.plan(t), "error: ", "managed by a Cluster file")
	label("ProxmoxCSI")
}

func (h *homelab) runsWhatWasApproved(t *testing.T) {
	second := h.Sandbox.Proxmox.AddToken("csi@pve!second", proxmoxtest.Grant{Path: "/", Privileges: csi.Privileges(9, false)})
	first := h.driverToken
	h.driverToken = second
	cluster := h.open()
	stale := func(plan *existing.Plan) {
		t.Helper()
		if result, err := cluster.Apply(t.Context(), plan); !errors.Is(err, change.ErrStalePlan) || len(result.Done) > 0 {
			t.Errorf("it did %v, and got %v", result.Done, err)
		}
	}
	plan := must(cluster.Plan(t.Context()))
	if plan.Server != h.Config.Host {
		t.Errorf("the plan is for %q", plan.Server)
	}
	plan.Steps = nil
	stale(plan)

	plan = must(cluster.Plan(t.Context()))
	must(h.Client.CoreV1().Nodes().Patch(t.Context(), "existing-3", types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"node.csi.proxmox.sinextra.dev/name":null}}}`), metav1.PatchOptions{}))
	stale(plan)

	plan = must(cluster.Plan(t.Context()))
	h.driverToken = first
	must(cluster.Apply(t.Context(), plan))
	if held := must(csi.Find(t.Context(), h.Client)).Config.Clusters[0].RevealToken(); held != second {
		t.Error("the token that was written is not the one that was planned")
	}
	h.driverToken = second
	h.holds(t, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kubepve", "{.kind}{.spec.holderIdentity}", "Lease")
}

func (h *homelab) makesAToken(t *testing.T) {
	made := func() bool {
		return slices.ContainsFunc(h.Sandbox.Proxmox.Tokens(), func(id string) bool { return strings.HasPrefix(id, "kubepve-homelab-") })
	}
	given := h.file.Spec.DriverToken
	h.file.Spec.DriverToken = spec.DriverToken{Create: true}
	h.apply(t)
	h.runVolume(t)

	// The Secret is no longer ours to write, but it still holds our token.
	h.file.Spec.DriverToken = spec.DriverToken{}
	if h.apply(t); !made() {
		t.Fatal("the token in use was revoked")
	}
	h.file.Spec.DriverToken = given
	if h.apply(t); made() {
		t.Error("the token is still there")
	}
}

func (h *homelab) dropsTheSchedule(t *testing.T) {
	h.file.Spec.Snapshots = nil
	contains(t, h.plan(t), "[delete addon csi-snapshots]", "CronJob csi-proxmox/kubepve-snapshot")
	h.apply(t)
	h.holds(t, "/apis/batch/v1/cronjobs", "{.items[*].metadata.name}", "kubepve-backup")
	h.file.Spec.Backups = nil
	h.apply(t)
	h.holds(t, "/apis/batch/v1/cronjobs", "{.items[*].metadata.name}", "")
	h.holds(t, "/api/v1/namespaces/kube-system/serviceaccounts/pvc-restore", "{.kind}", "ServiceAccount")
}

func (h *homelab) keepsANewerFence(t *testing.T) {
	must(h.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Patch(t.Context(), "restore-fence.kubepve.dev", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"kubepve.dev/format":"2"}}}`), metav1.PatchOptions{}))
	contains(t, h.plan(t), "[]", "the restore fence is left as it is", "format 2")
}
