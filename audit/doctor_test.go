package audit_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/testenv"
)

const gib = 1 << 30

func everywhere(privileges ...string) proxmoxtest.Grant {
	return proxmoxtest.Grant{Path: "/", Privileges: privileges}
}

func TestAHealthyClusterPassesEveryCheckAndIsNotChanged(t *testing.T) {
	l := newLab(t)
	l.expect()
	l.sim.ClearRequests()
	report := l.doctor()
	equal(t, []any{ids(report.Findings), report.Healthy(), len(report.Passed)}, []any{[]string{usual}, true, len(audit.Checks()) - 1})
	equal(t, slices.ContainsFunc(l.sim.Requests(), proxmoxtest.Request.IsWrite), false)
	t.Run("its requests fit the schema", func(t *testing.T) {
		for _, file := range []string{"pve-api-8.json", "pve-api-9.json"} {
			ok(t, proxmoxtest.CheckRequests(testenv.Data(t, file), l.sim.Requests()))
		}
	})
}

func TestEachPlantedFaultGetsExactlyItsFinding(t *testing.T) {
	for name, plant := range map[string]func(*lab){
		"a ghost": func(l *lab) {
			l.configure("n-1", "scsi7", l.disk("idle"))
			f := l.expect("ghost-disk:shop/idle")
			equal(l, f.Mend, fmt.Sprintf("pvesh set /nodes/pve1/qemu/%d/unlink --idlist scsi7", l.VMID("n-1")))
			equal(l, len(f.Repairs), 1)
		},
		"a ghost in a VM that is no node": func(l *lab) {
			ok(l, l.sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 700, Config: map[string]string{"scsi1": l.disk("idle")}}))
			l.Cleanup(func() { ok(l, l.sim.RemoveGuest(700)) })
			equal(l, l.expect("ghost-disk:shop/idle").Repairs, nil)
		},
		"a ghost that is not this cluster's": func(l *lab) {
			l.configure("n-1", "scsi7", l.strayDisk())
			equal(l, l.expect("ghost-disk:data:9999/vm-9999-pvc-other.raw").Repairs, nil)
		},
		"an attachment with no disk": func(l *lab) {
			l.configure("n-2", "scsi1", "")
			says(l, l.expect("attachment-without-disk:shop/db").Mend, "kubectl delete pod -n shop db")
		},
		"a disk in two VMs": func(l *lab) {
			l.mount()
			ok(l, l.WaitReady(l.ctx(), "shop", "idle"))
			l.configure("n-4", "scsi1", l.disk("idle"))
			equal(l, l.expect("disk-in-two-vms:shop/idle").Repairs[0].Node, "n-4")
		},
		"a detach that is stuck": func(l *lab) {
			l.mount()
			ok(l, l.WaitReady(l.ctx(), "shop", "idle"))
			l.sim.HoldDisk(l.VMID("n-1"), "scsi1", true)
			l.delete("/api/v1/namespaces/shop/pods/user")
			l.expect("detach-stuck:shop/idle")

			// The driver tries again, takes the pending removal for done, and gives up.
			l.eventually("the attachment to go", func() error {
				if report := l.doctor(); len(report.Repairs()) == 0 {
					return fmt.Errorf("found %v", report.Findings)
				}
				return nil
			})
			l.sim.HoldDisk(l.VMID("n-1"), "scsi1", false)
			equal(l, len(must(l.client.Fix(l.ctx(), l.doctor().Repairs(), quickly)).Done), 1)
		},
		"a boot disk in a claim's slot": func(l *lab) {
			l.Cleanup(func() { ok(l, l.sim.Configure(l.VMID("n-3"), map[string]string{"unused0": ""})) })
			l.configure("n-3", "scsi2", "local-lvm:1")
			l.configure("n-3", "boot", "order=scsi2;net0")
			says(l, l.expect("boot-disk-in-slot:n-3").Mend, "--idlist scsi2", "--scsi30 local-lvm:", "'order=scsi30;net0'")
		},
		"a missing disk": func(l *lab) {
			disk := l.disk("idle")
			ok(l, l.sim.RemoveVolume("pve1", disk))
			l.Cleanup(func() { ok(l, l.sim.AddVolume("pve1", disk, gib/2)) })
			l.expect("disk-missing:shop/idle")
		},
		"a released volume": func(l *lab) {
			l.run(sandbox.Workload{Name: "kept", Kind: sandbox.Unused, Class: "data-retain", Node: "n-1"})
			pv, disk := l.volume("kept").PV, l.disk("kept")
			l.Cleanup(func() { ok(l, l.sim.RemoveVolume("pve1", disk)) })
			l.remove("/api/v1/persistentvolumes/" + pv)
			l.delete("/api/v1/namespaces/shop/persistentvolumeclaims/kept")
			mend := l.expect("volume-released:" + pv).Mend

			_, patch, _ := strings.Cut(strings.TrimSuffix(mend, "'"), "'")
			ok(l, second(l.Client.CoreV1().PersistentVolumes().Patch(l.ctx(), pv, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})))
			l.expect()
		},
		"a disk with no volume, which is only information": func(l *lab) {
			equal(l, l.expect("disk-without-volume:pve1/"+l.strayDisk()).Severity, audit.Info)
		},
		"a claim that etcd has put back on its disk from before a move": func(l *lab) {
			pv := l.volume("idle").PV + "-move-abc234"
			disk := "data:9999/vm-9999-" + pv + ".raw"
			ok(l, l.sim.AddVolume("pve2", disk, gib/2))
			l.Cleanup(func() { ok(l, l.sim.RemoveVolume("pve2", disk)) })
			f := l.expect("disk-without-volume:shop/idle")
			equal(l, f.Severity, audit.Error)
			says(l, f.Evidence, "recover -n shop idle --from-volume "+pv)
			says(l, f.Mend, "/pve2/data/9999/vm-9999-"+pv+".raw", "| kubectl create -f -")
			l.configure("n-2", "scsi7", disk)
			l.expect("disk-without-volume:shop/idle", "ghost-disk:"+disk)
		},
		"a node near its limit": func(l *lab) {
			l.limit("n-2", 1)
			says(l, l.expect("slots-low:n-2").Evidence, "1 of 1")
		},
		"no slots to drain to": func(l *lab) {
			l.limit("n-4", 1)
			l.run(sandbox.Workload{Name: "filler", Kind: sandbox.Pod, Node: "n-4"})
			l.remove("/api/v1/namespaces/shop/persistentvolumeclaims/filler")
			l.remove("/api/v1/namespaces/shop/pods/filler")
			l.mount()
			l.expect("slots-low:n-4", "drain-lacks-slots:n-1")
		},
		"a wrong zone": func(l *lab) {
			l.label("n-3", csi.LabelZone, "pve9")
			equal(l, l.expect("topology-label:n-3").Mend, "kubectl label --overwrite node n-3 topology.kubernetes.io/zone=pve3")
		},
		"a wrong region in the label that overrides": func(l *lab) {
			l.label("n-3", csi.LabelRegionOverride, "elsewhere")
			equal(l, l.expect("topology-label:n-3").Repairs[0].Labels, map[string]string{csi.LabelRegionOverride: sandbox.Region})
		},
		"a provider ID of another VM": func(l *lab) {
			l.extraNode(fmt.Sprint("proxmox://sandbox/", l.VMID("n-3")))
			says(l, l.expect("provider-id:extra").Evidence, "proxmox://sandbox/700")
		},
		"a provider ID of another region": func(l *lab) {
			l.extraNode("proxmox://elsewhere/700")
			l.expect("provider-id:extra")
		},
		"a VM with another name": func(l *lab) {
			l.configure("n-3", "name", "renamed")
			says(l, l.expect("vm-identity:n-3").Mend, "--name n-3")
		},
		"a VM whose UUID is about to change": func(l *lab) {
			ref, before := proxmox.VMRef{Host: "pve3", VMID: l.VMID("n-3")}, l.option("n-3", "smbios1")
			set := func(value string) {
				ok(l, l.sim.Client("").UpdateVM(l.ctx(), ref, proxmox.UpdateOptions{Set: proxmox.VMOptions{"smbios1": value}}))
			}
			set("uuid=" + extraUUID)
			defer set(before)
			says(l, l.expect("vm-identity:n-3").Mend, "--smbios1 "+before)
		},
		"control planes on one host": func(l *lab) {
			for _, node := range []string{"n-1", "n-3", "n-4"} {
				l.label(node, "node-role.kubernetes.io/control-plane", "")
			}
			f := l.expect("control-planes-together:pve1")
			says(l, f, "would lose its quorum", "--target pve2")
		},
		"a driver that lacks a privilege": func(l *lab) {
			l.sim.AddToken(driverToken, everywhere("Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit", "VM.Audit"))
			defer l.sim.AddToken(driverToken, everywhere(csi.Privileges(9, false)...))
			says(l, l.expect("token-privileges:driver").Evidence, "lacks VM.Config.Disk on /vms,")
		},
		"a cloud controller that lacks a privilege": func(l *lab) {
			l.cloudController(l.sim.AddToken("ccm@pve!ccm", everywhere("Sys.Audit", "VM.Audit", "VM.Monitor")))
			says(l, l.expect("token-privileges:cloud-controller").Evidence, "VM.GuestAgent.Audit")
		},
		"a cloud controller with a wrong secret": func(l *lab) {
			l.sim.AddToken("ccm@pve!ccm")
			l.cloudController("ccm@pve!ccm=wrong")
			says(l, l.expect("token-privileges:cloud-controller").Summary, "refuses")
		},
		"an operator that lacks a privilege": func(l *lab) {
			l.configure("n-3", "tags", "kubepve.lab")
			watching := append(csi.Privileges(9, false), "Sys.Audit")
			l.client = must(audit.New(l.Config, l.sim.Client(l.sim.AddToken("op@pve!op", everywhere(watching...)))))
			l.expect()
			l.sim.AddToken("op@pve!op", everywhere(append(watching, "VM.Allocate")...))
			defer l.sim.AddToken("op@pve!op", everywhere(watching...))
			says(l, l.expect("token-privileges:operator").Evidence, "VM.PowerMgmt", "VM.GuestAgent.Audit")
		},
		"a token about to expire": func(l *lab) {
			l.sim.ExpireToken(driverToken, time.Now().Add(72*time.Hour))
			defer l.sim.ExpireToken(driverToken, time.Unix(0, 0))
			says(l, l.expect("token-expiry:"+driverToken).Mend, "pveum user token modify n-csi@pve csi --expire")
		},
		"a pool low on data": func(l *lab) {
			l.space(proxmoxtest.Space{Total: 100 * gib, Used: 85 * gib, MetadataTotal: 100, MetadataUsed: 1})
			equal(l, l.expect("pool-data:pve2/local-lvm").Severity, audit.Warning)
		},
		"a pool low on metadata": func(l *lab) {
			l.space(proxmoxtest.Space{Total: 100 * gib, Used: gib, MetadataTotal: 100, MetadataUsed: 95})
			f := l.expect("pool-metadata:pve2/local-lvm")
			equal(l, []any{f.Severity, f.Mend}, []any{audit.Error, "lvextend --poolmetadatasize +1G boot/data"})
		},
		"a VM on the owner's VMID": func(l *lab) {
			ok(l, l.sim.AddGuest(proxmoxtest.Guest{Host: "pve3", VMID: 9999, Config: map[string]string{"scsi0": "data:0.01"}}))
			l.Cleanup(func() { ok(l, l.sim.RemoveGuest(9999)) })
			l.expect("owner-vmid:9999")
		},
		"an encrypted class without its Secret, and then its key": func(l *lab) {
			l.encryptedClass()
			says(l, l.expect("encryption-secret:luks").Evidence, "does not exist")
			l.secret("luks", "password", "x")
			says(l, l.expect("encryption-secret:luks").Evidence, "has no key")
		},
		"an encrypted class with too little memory": func(l *lab) {
			l.encryptedClass()
			l.secret("luks", csi.PassphraseKey, "x")
			l.expect()
			l.apply(`{apiVersion: v1, kind: Pod, metadata: {name: small, namespace: shop}, spec: {nodeSelector: {no: where},
  containers: [{name: proxmox-csi-plugin-node, image: "mirror/node:1", resources: {limits: {memory: 128Mi}}}]}}`)
			l.remove("/api/v1/namespaces/shop/pods/small")
			says(l, l.expect("encryption-memory:shop/small").Mend, "--limits memory=1280Mi")
		},
		"a restore left unfinished": func(l *lab) {
			l.journal("Starting", "false", l.volume("idle").PV)
			equal(l, l.expect("restore-unfinished:shop/idle").Mend, "kubectl pve restore idle -n shop --snapshot good")
		},
		"a fence still up": func(l *lab) {
			l.journal("Working", "true", l.volume("idle").PV)
			says(l, l.expect("fence-up:shop/idle").Evidence, "--abort")
		},
		"a fence that has outlived its volume": func(l *lab) {
			l.journal("Stopping", "true", "pvc-deleted")
			equal(l, l.expect("fence-up:shop/idle").Mend, "kubectl pve restore idle -n shop --abort")
		},
	} {
		t.Run(name, func(t *testing.T) { plant(newLab(t)) })
	}
}

func (l *lab) strayDisk() string {
	const disk = "data:9999/vm-9999-pvc-other.raw"
	ok(l, l.sim.AddVolume("pve1", disk, 1<<20))
	l.Cleanup(func() { ok(l, l.sim.RemoveVolume("pve1", disk)) })
	return disk
}

// limit does what the doctor advises: it sets the label, and restarts the plugin.
func (l *lab) limit(node string, limit int) {
	restart := func(want int) {
		plugin := metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=node", FieldSelector: "spec.nodeName=" + node}
		ok(l, l.Client.CoreV1().Pods(csi.DefaultNamespace).DeleteCollection(l.ctx(), metav1.DeleteOptions{}, plugin))
		l.eventually("the new limit", func() error {
			drivers := must(l.Client.StorageV1().CSINodes().Get(l.ctx(), node, metav1.GetOptions{})).Spec.Drivers
			if len(drivers) == 0 || int(*drivers[0].Allocatable.Count) != want {
				return fmt.Errorf("the CSINode has %v", drivers)
			}
			return nil
		})
	}
	l.Cleanup(func() { restart(csi.DefaultAttachmentLimit) })
	l.label(node, csi.LabelAttachmentLimit, fmt.Sprint(limit))
	restart(limit)
}

const extraUUID = "5c1d7f0e-3a52-4c0b-8f57-0d6f1f0a9b11"

// extraNode adds VM 700 and its Node, since a provider ID cannot be changed.
func (l *lab) extraNode(providerID string) {
	ok(l, l.sim.AddGuest(proxmoxtest.Guest{Host: "pve3", VMID: 700, Config: map[string]string{"name": "extra", "smbios1": "uuid=" + extraUUID}}))
	l.Cleanup(func() { ok(l, l.sim.RemoveGuest(700)) })
	l.apply(`{apiVersion: v1, kind: Node, metadata: {name: extra, labels: {%s: sandbox, %s: pve3}},
  spec: {providerID: %q, unschedulable: true, taints: [{key: made-up, effect: NoExecute}]}, status: {nodeInfo: {systemUUID: %s}}}`,
		csi.LabelRegion, csi.LabelZone, providerID, strings.ToUpper(extraUUID))
	l.remove("/api/v1/nodes/extra")
}

func (l *lab) secret(name, key, value string) {
	l.apply(`{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: shop}, stringData: {%s: %q}}`, name, key, value)
	l.remove("/api/v1/namespaces/shop/secrets/" + name)
}

func (l *lab) cloudController(token string) {
	id, secret, _ := strings.Cut(token, "=")
	l.secret("ccm", csi.ConfigKey, fmt.Sprintf("clusters: [{url: %q, region: sandbox, token_id: %q, token_secret: %q}]", l.Sandbox.Endpoint, id, secret))
	l.apply(`{apiVersion: v1, kind: Pod, metadata: {name: ccm, namespace: shop}, spec: {nodeSelector: {no: where},
  containers: [{name: proxmox-cloud-controller-manager, image: "mirror/ccm:1"}], volumes: [{name: config, secret: {secretName: ccm}}]}}`)
	l.remove("/api/v1/namespaces/shop/pods/ccm")
}

func (l *lab) space(space proxmoxtest.Space) {
	l.sim.SetSpace("pve2", "local-lvm", space)
	l.Cleanup(func() { l.sim.SetSpace("pve2", "local-lvm", proxmoxtest.Space{Total: gib, MetadataTotal: gib}) })
}

func (l *lab) encryptedClass() {
	l.apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: luks}, provisioner: %s,
  parameters: {storage: data, %s: luks, %s: shop}}`, csi.DriverName, csi.ParamStageSecretName, csi.ParamStageSecretNamespace)
	l.remove("/apis/storage.k8s.io/v1/storageclasses/luks")
}

func (l *lab) journal(phase, fenced, pv string) {
	ok(l, fence.Install(l.ctx(), l.Config))
	const restores = "/apis/kubepve.dev/v1alpha1/namespaces/shop/restores"
	body := fmt.Appendf(nil, `{"apiVersion": "kubepve.dev/v1alpha1", "kind": "Restore", "metadata": {"name": "idle", "labels": {"kubepve.dev/fence": %q}},
		"spec": {"format": 1, "id": "a", "operation": "Restore", "request": "--snapshot good", "snapshot": "good", "claims": ["shop/idle"],
		"phase": %q, "epoch": 1, "holder": "ops", "updated": "2026-01-02T03:04:05Z", "persistentVolume": %q, "handle": "a", "host": "pve1", "pods": 0, "readyPods": 0}}`,
		fenced, phase, pv)
	ok(l, l.Client.CoreV1().RESTClient().Post().AbsPath(restores).SetHeader("Content-Type", "application/json").Body(body).Do(l.ctx()).Error())
	l.remove(restores + "/idle")
}

func TestAClaimNeedsARecentSnapshot(t *testing.T) {
	l := newLab(t)
	hosts := must(host.New(host.WithSSHConfig(l.Sandbox.Storage.SSHConfig())))
	defer hosts.Close()
	snapshots := must(snapshot.New(l.Config, l.sim.Client(""), hosts))
	client := must(audit.New(l.Config, l.sim.Client(""), audit.WithSnapshots(snapshots)))
	old := func(c *audit.Client, opts audit.DoctorOptions) (found []string, gaps []audit.Gap) {
		report := must(c.Doctor(t.Context(), opts))
		return ids(slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { return f.ID == usual })), report.NotChecked
	}
	atOnce := audit.DoctorOptions{SnapshotAge: time.Nanosecond}

	found, gaps := old(l.client, atOnce)
	equal(t, []any{len(found), gaps[0].Check}, []any{0, audit.SnapshotOld})
	found, gaps = old(client, atOnce)
	equal(t, []any{found, len(gaps)}, []any{[]string{"snapshot-old:shop/db", "snapshot-old:shop/idle"}, 0})
	found, _ = old(client, audit.DoctorOptions{SnapshotAge: time.Nanosecond, WithoutSnapshots: []string{"shop"}})
	equal(t, found, nil)

	plan := must(snapshots.PlanCreate(t.Context(), snapshot.CreateOptions{Selection: snapshot.Claim("shop", "idle"), Name: "good", MinFree: -1}))
	ok(t, second(snapshots.Create(t.Context(), plan)))
	rows := must(client.Volumes(t.Context(), audit.VolumesOptions{})).Volumes
	equal(t, []string{rows[0].Snapshot, rows[1].Snapshot}, []string{"", "good"})
	says(t, must(client.Doctor(t.Context(), atOnce)).Findings[1].Evidence, "the newest, good, is")
}
