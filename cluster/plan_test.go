package cluster_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/test/sandbox"
)

// bare is a sandbox that needs no program but Go.
var bare = sandbox.Options{NoKubernetes: true}

var pair = sandbox.FileOptions{ControlPlanes: 1, Workers: 1}

func TestPlanningChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair)
	plan := r.plan(t)

	same(t, "steps", []string{
		"create secrets " + r.secretsPath(), "create image talos@pve1", "create image talos@pve2",
		"create node lab-cp-1", "create node lab-worker-1", "create etcd bootstrap", "create token ccm", "create token csi",
		"create addon cilium", "create addon talos-cloud-controller-manager", "create addon proxmox-cloud-controller-manager",
		"create addon proxmox-csi-plugin", "create addon restore-fence",
	}, headlines(plan.Steps))
	same(t, "writes", nil, r.writes())
	if exists(r.secretsPath()) {
		t.Error("planning saved the secrets")
	}
	if _, err := r.open(t).Apply(t.Context(), plan); err == nil {
		t.Error("one Cluster carried out another's plan")
	}
}

func TestOneErrorListsEveryProblemWithItsLine(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	text := strings.NewReplacer(
		"memory: 16Gi\n", "memory: 16Gi\n      networks: [{bridge: vmbr7}]\n      placement: {hosts: [pve9]}\n",
		"storage: data,", "storage: dada,",
		"region: sandbox\n", "region: sandbox\n    isoStorage: local-lvm\n",
	).Replace(string(r.ClusterFile(pair)))
	r.parse(t, text)
	grants := operatorGrants(t, 9)
	grants[0].Privileges = slices.DeleteFunc(grants[0].Privileges, func(p string) bool {
		return p == "VM.PowerMgmt" || p == "Permissions.Modify" || p == "Sys.AccessNetwork"
	})
	r.env["TOKEN"] = r.Proxmox.AddToken(operatorID, grants...)
	at := func(word string) string {
		before, _, _ := strings.Cut(text, word)
		return fmt.Sprintf("cluster.yaml:%d: ", 1+strings.Count(before, "\n"))
	}

	err := r.refuses(t,
		at("isoStorage")+"spec.proxmox.isoStorage: storage local-lvm is disabled or does not hold iso",
		at("dada")+"spec.storageClasses[0].storage: Proxmox has no enabled storage dada",
		at("vmbr7"), "no online host has bridge vmbr7; there are vmbr0, vmbr1",
		at("pve9"), "Proxmox has no host pve9",
		"lacks VM.PowerMgmt on /vms", "lacks Permissions.Modify on /", "lacks Sys.AccessNetwork on /nodes",
	)
	if listed, ok := errors.AsType[*spec.Error](err); !ok || len(listed.Problems) != 7 {
		t.Errorf("want a *spec.Error with seven problems, got %#v", err)
	}
}

func TestPlacementCountsWhatOtherGuestsAreConfiguredWith(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	for _, guest := range []proxmoxtest.Guest{
		{Host: "pve1", VMID: 200, Running: true, Config: map[string]string{"memory": "1024", "scsi0": "local-lvm:8"}},
		{Host: "pve1", VMID: 201, Config: map[string]string{"memory": "2048"}},
		{Host: "pve1", VMID: 202, Container: true, Config: map[string]string{"memory": "4096"}},
		{Host: "pve1", VMID: 203, Config: map[string]string{"memory": "8192", "template": "1"}},
	} {
		must(t, r.Proxmox.AddGuest(guest))
	}
	r.pool("cp").Placement.Hosts = []string{"pve1"}
	r.pool("worker").Placement.Hosts = []string{"pve2"}
	const gib = int64(spec.GiB)
	r.file.Spec.Placement.Reserve.Storage = map[string]spec.Size{"local-lmv": spec.GiB}

	plan := r.plan(t)
	contains(t, strings.Join(plan.Warnings, "\n"), "no storage local-lmv, so its reserve holds nothing back")
	before := plan.Placement.Hosts[0]
	same(t, "memory", placement.Usage{Total: 128 * gib, Reserved: gib, Others: 7 * gib, New: 4 * gib}, before.Memory)
	same(t, "others' disks", 8*gib, before.Storage["local-lvm"].Others)

	must(t, r.bootstrap(t.Context()))
	after := r.plan(t).Placement.Hosts[0]
	same(t, "memory, with our VM counted once", placement.Usage{Total: 128 * gib, Reserved: gib, Others: 7 * gib, Existing: 4 * gib}, after.Memory)
	same(t, "others' disks", 8*gib, after.Storage["local-lvm"].Others)
}

func TestNoRoomIsRefusedWithFigures(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{Workers: 30}).withSecrets(t)
	err := r.refuses(t, "no placement exists", "spec.pools[1]: there is room for 21 of the 30 nodes of worker", "21 of 30")
	if refusal, ok := errors.AsType[*placement.Refusal](err); !ok || !refusal.Proved {
		t.Errorf("want a proved *placement.Refusal, got %#v", err)
	}
}

func TestAnEndpointThatIsDownIsPassedOver(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	r.Proxmox.SetOnline("pve1", false)
	must(t, r.bootstrap(t.Context()))
	same(t, "hosts", []string{"pve2", "pve3"}, []string{r.vm(t, "lab-cp-1").Host, r.vm(t, "lab-worker-1").Host})
}

func TestAHalfMadeNodeOfAnotherTalosTakesASecondPlan(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{ControlPlanes: 1}).withSecrets(t)
	must(t, r.bootstrap(t.Context()))
	same(t, "partial, with the same file", false, r.plan(t).Partial)
	r.file.Spec.Talos.Version = "v1.13.9"
	same(t, "partial, with a newer Talos", true, r.plan(t).Partial)
}

// Each of these hides a node that exists. A plan that went on would make it twice.
func TestInvisibleIsNotAbsent(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	must(t, r.bootstrap(t.Context()))
	worker := r.vm(t, "lab-worker-1")
	noNewVM := func(t *testing.T, plan *cluster.Plan) {
		t.Helper()
		for _, step := range plan.Steps {
			if strings.Contains(step.Summary, "vCPU") || step.Action == "delete" {
				t.Errorf("the plan has %s: %s", step, step.Summary)
			}
		}
	}
	withToken := func(t *testing.T, grants ...proxmoxtest.Grant) {
		r.env["TOKEN"] = r.Proxmox.AddToken(operatorID, append(operatorGrants(t, 9), grants...)...)
		t.Cleanup(func() { r.env["TOKEN"] = r.Proxmox.AddToken(operatorID, operatorGrants(t, 9)...) })
	}
	configure := func(t *testing.T, options map[string]string) {
		must(t, r.Proxmox.Configure(worker.VMID, options))
		t.Cleanup(func() {
			for key := range options {
				must(t, r.Proxmox.Configure(worker.VMID, map[string]string{key: worker.Config[key]}))
			}
		})
	}
	hideSecrets := func(t *testing.T) {
		must(t, os.Rename(r.secretsPath(), r.secretsPath()+".away"))
		t.Cleanup(func() { must(t, os.Rename(r.secretsPath()+".away", r.secretsPath())) })
	}

	t.Run("a token that sees only some VMs", func(t *testing.T) {
		withToken(t, proxmoxtest.Grant{Path: "/vms", Privileges: []string{"VM.Allocate"}}, proxmoxtest.Grant{Path: "/vms/100", Privileges: []string{"VM.Audit"}})
		_ = r.refuses(t, "lacks VM.Audit on /vms")
	})
	t.Run("NoAccess on one VM", func(t *testing.T) {
		withToken(t, proxmoxtest.Grant{Path: fmt.Sprint("/vms/", worker.VMID)})
		_ = r.refuses(t, fmt.Sprintf("VM %d was a node of this cluster and still exists", worker.VMID))
	})
	t.Run("a lost secrets file", func(t *testing.T) {
		hideSecrets(t)
		_ = r.refuses(t, "cluster lab exists", "put that file back")
	})
	t.Run("another cluster's secrets", func(t *testing.T) {
		hideSecrets(t)
		other, err := talos.GenerateSecrets(sandbox.TalosVersion)
		must(t, err)
		must(t, other.Save(r.secretsPath()))
		_ = r.refuses(t, "holds the secrets of cluster ID "+other.ClusterID())
		_, err = destroying(r.open(t), t.Context())
		wantError(t, err, "holds the secrets of cluster ID")
	})
	t.Run("these secrets under another name", func(t *testing.T) {
		twin := r.another(t, sandbox.FileOptions{Name: "twin"}).withSecrets(t)
		_ = twin.refuses(t, "holds the secrets of cluster lab")
	})
	t.Run("a tag taken off and a VM renamed", func(t *testing.T) {
		configure(t, map[string]string{"tags": "", "name": "something-else"})
		noNewVM(t, r.plan(t))
		must(t, r.bootstrap(t.Context()))
		same(t, "VMs", []string{"lab-cp-1", "lab-worker-1"}, r.vmNames())
	})
	t.Run("notes that were overwritten", func(t *testing.T) {
		configure(t, map[string]string{"description": "my notes"})
		_, line, _ := strings.Cut(r.refuses(t, "put this line back in its notes").Error(), "back in its notes: ")
		configure(t, map[string]string{"description": "my notes\n" + line})
		noNewVM(t, r.plan(t))
	})
	t.Run("a marker from a newer kubepve", func(t *testing.T) {
		configure(t, map[string]string{"description": strings.Replace(worker.Config["description"], `"version":1`, `"version":3`, 1)})
		_ = r.refuses(t, "upgrade kubepve")
	})
	t.Run("an offline host", func(t *testing.T) {
		r.Proxmox.SetOnline(worker.Host, false)
		t.Cleanup(func() { r.Proxmox.SetOnline(worker.Host, true) })
		_ = r.refuses(t, "cannot be read while host "+worker.Host+" is offline, and could be one of lab-worker-1")
		_, err := destroying(r.open(t), t.Context())
		wantError(t, err, "is offline")
	})
}

func TestSecretsAreSavedFirstPrivatelyAndEncryptedIfAsked(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair)
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	r.env["AGE"] = identity.String()
	r.file.Spec.Secrets.Age = &spec.Age{Identity: spec.SecretSource{Env: "AGE"}}
	path := r.secretsPath() + ".age"
	r.Proxmox.Inject(proxmoxtest.Fault{When: proxmoxtest.Request.IsWrite, Before: func(request proxmoxtest.Request) {
		if !exists(path) {
			t.Errorf("%s came before the secrets were saved", request)
		}
	}})
	must(t, r.bootstrap(t.Context()))

	info, err := os.Stat(path)
	must(t, err)
	same(t, "mode", os.FileMode(0o600), info.Mode().Perm())
	if _, err := talos.LoadSecrets(path); !errors.Is(err, talos.ErrEncrypted) {
		t.Errorf("opening it without the key: %v", err)
	}
	secrets, err := talos.LoadSecrets(path, identity)
	must(t, err)
	same(t, "cluster ID", secrets.ClusterID(), r.status(t).ID)
	// The stand-ins that a plan checks configs with have an ECDSA key here.
	contains(t, string(r.booted(t, "lab-cp-1").Config.Cluster().ServiceAccount().Key), "RSA PRIVATE KEY")

	plan := r.plan(t)
	encoded, err := json.Marshal(plan)
	must(t, err)
	bundle, err := secrets.Marshal()
	must(t, err)
	shown := fmt.Sprintf("%s %+v %#v %v", encoded, plan, plan, r.Proxmox.Guests())
	for line := range strings.Lines(string(bundle)) {
		if _, value, _ := strings.Cut(strings.TrimSpace(line), ": "); len(value) > 16 && strings.Contains(shown, value) {
			t.Errorf("a plan or a VM's config shows %.20s", line)
		}
	}
}
