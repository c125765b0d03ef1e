package audit_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// smallWorld has node-0 and node-2 on pve1, and node-1 and node-3 on pve2.
func smallWorld(t *testing.T) *world {
	t.Parallel()
	w := newWorld(2, 4)
	t.Cleanup(w.close)
	return w
}

func diagnose(t *testing.T, w *world, opts ...audit.Option) *audit.Report {
	return must(w.client(opts...).Doctor(t.Context(), audit.DoctorOptions{}))
}

func TestSharedAndReplicatedVolumesAreHealthyAsTheDriverMakesThem(t *testing.T) {
	w := smallWorld(t)
	shared := csi.Handle{Region: "lab", Storage: "ceph", Disk: "vm-9999-pvc-shared"}
	replicated := csi.Handle{Region: "lab", Storage: "tank", Disk: "vm-10000-pvc-replicated"}
	for i, handle := range []csi.Handle{shared, replicated} {
		name := handle.PVName()[len("pvc-"):]
		w.addVolume(name, handle)
		check(w.sim.AddVolume("pve2", handle.VolumeID(), gib))
		w.plug(1, 1+i, handle)
		w.use(name, 1)
	}
	check(w.sim.AddVolume("pve1", replicated.VolumeID(), gib))
	check(w.sim.AddGuest(proxmoxtest.Guest{Host: "pve2", VMID: 10000, Config: map[string]string{"name": "pvc-replicated", "scsi0": replicated.VolumeID()}}))
	equal(t, ids(diagnose(t, w).Findings), nil)
	for _, row := range must(w.client().Volumes(t.Context(), audit.VolumesOptions{})).Volumes {
		equal(t, []any{row.Status, row.Host}, []any{audit.Attached, "pve2"})
	}
}

func TestDisksOfOneNameOnTwoHostsAreTwoDisks(t *testing.T) {
	w := smallWorld(t)
	for node, name := range []string{"a", "b"} {
		handle := csi.Handle{Region: "lab", Zone: fmt.Sprint("pve", node+1), Storage: "lvm", Disk: "vm-9999-data"}
		w.addVolume(name, handle)
		check(w.sim.AddVolume(handle.Zone, handle.VolumeID(), gib))
		w.plug(node, 1, handle)
		w.use(name, node)
	}
	equal(t, ids(diagnose(t, w).Findings), nil)
}

func TestAGuestOnTheOwnersVMIDIsNeverDestroyed(t *testing.T) {
	t.Parallel()
	const aside = " /root/guest-9999.conf"
	for name, c := range map[string]struct {
		guest          proxmoxtest.Guest
		mend, evidence string
	}{
		"after a rescan": {
			proxmoxtest.Guest{Config: map[string]string{"unused0": "lvm:vm-9999-pvc-db"}},
			"qm clone 9999 NEW-VMID --full && mv /etc/pve/qemu-server/9999.conf" + aside, "unused0 is lvm:vm-9999-pvc-db, the disk of shop/db",
		},
		"before one, and running": {
			proxmoxtest.Guest{Running: true},
			"qm shutdown 9999 && qm clone 9999 NEW-VMID --full && mv /etc/pve/qemu-server/9999.conf" + aside, "only by hand",
		},
		"a container": {
			proxmoxtest.Guest{Container: true},
			"pct clone 9999 NEW-VMID --full && mv /etc/pve/lxc/9999.conf" + aside, "may list the driver's disks",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := smallWorld(t)
			w.addGhost("db", 0, 1)
			w.use("db", 0)
			c.guest.Host, c.guest.VMID = "pve1", 9999
			check(w.sim.AddGuest(c.guest))
			found := diagnose(t, w).Findings
			equal(t, []any{ids(found), found[0].Mend}, []any{[]string{"owner-vmid:9999"}, c.mend})
			says(t, found[0].Evidence, c.evidence)
		})
	}
}

func TestAControlPlaneOnTheOwnersVMIDIsNotTheOneToMigrate(t *testing.T) {
	w := smallWorld(t)
	w.addNode(9999-100, "pve1")
	for _, i := range []int{0, 4} {
		w.nodes[i].Labels["node-role.kubernetes.io/control-plane"] = ""
	}
	says(t, diagnose(t, w).Findings, "/qemu/100/migrate")
}

func TestNoMendSilentlyStopsAPodThatItsClaimGoesWith(t *testing.T) {
	t.Parallel()
	for name, claim := range map[string]func(*corev1.PersistentVolumeClaim){
		"being deleted": func(c *corev1.PersistentVolumeClaim) { c.DeletionTimestamp = new(metav1.Now()) },
		"ephemeral": func(c *corev1.PersistentVolumeClaim) {
			c.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: "db", Controller: new(true)}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := smallWorld(t)
			w.addGhost("db", 0, 1)
			w.use("db", 0)
			claim(w.claims[0])
			check(w.sim.Configure(100, map[string]string{"scsi1": ""}))
			w.nodes[0].Spec.ProviderID = csi.ProviderID("lab", 102)
			found := diagnose(t, w).Findings
			equal(t, ids(found), []string{"attachment-without-disk:shop/db", "provider-id:node-0"})
			equal(t, found[0].Mend, "kubectl delete volumeattachment csi-db")
			for _, f := range found {
				says(t, f.Evidence, "claim shop/db goes with pod db")
			}
		})
	}
}

func TestAnotherRegionIsNotCheckedAndNeverTakenForThisOne(t *testing.T) {
	w := smallWorld(t)
	w.addGhost("here", 0, 1)
	w.use("here", 0)
	// The far node has the VMID of a VM here.
	w.nodes[3].Spec.ProviderID, w.nodes[3].Status.NodeInfo.SystemUUID = csi.ProviderID("far", 100), "another"
	w.addVolume("there", csi.Handle{Region: "far", Zone: "pve1", Storage: "lvm", Disk: "vm-9999-pvc-there"})
	w.use("there", 3)
	says(t, second(w.client().Doctor(t.Context(), audit.DoctorOptions{})), "regions far, lab", "say which region")
	report := diagnose(t, w, audit.WithRegion("lab"))
	equal(t, report.Healthy(), true)
	says(t, report.NotChecked, "some volumes are in the region far", "some nodes are in the region far")
}

func TestNodesAreMatchedToVMsByUUIDAndNeverByAGuess(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world, *corev1.Node)
		want   []string
	}{
		"no provider ID": {func(*world, *corev1.Node) {}, nil},
		"a stopped copy from a backup": {func(w *world, n *corev1.Node) {
			check(w.sim.AddGuest(proxmoxtest.Guest{Host: "pve2", VMID: 99999, Config: map[string]string{"name": n.Name, "smbios1": "uuid=" + n.Status.NodeInfo.SystemUUID}}))
		}, nil},
		"a name that the driver cannot find": {func(w *world, _ *corev1.Node) {
			check(w.sim.Configure(102, map[string]string{"name": "other"}))
		}, []string{"vm-identity:node-2"}},
		"a machine that is no VM here": {func(_ *world, n *corev1.Node) { n.Status.NodeInfo.SystemUUID = "metal" }, []string{"provider-id:node-2"}},
		"a VM that is gone": {func(w *world, n *corev1.Node) {
			n.Spec.ProviderID = csi.ProviderID("lab", 102)
			check(w.sim.RemoveGuest(102))
		}, []string{"provider-id:node-2"}},
		"a VM with another UUID": {func(_ *world, n *corev1.Node) {
			n.Spec.ProviderID, n.Status.NodeInfo.SystemUUID = csi.ProviderID("lab", 102), "another"
		}, []string{"vm-identity:node-2"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := smallWorld(t)
			w.nodes[2].Spec.ProviderID = ""
			c.change(w, w.nodes[2])
			equal(t, ids(diagnose(t, w, audit.WithRegion("lab")).Findings), c.want)
		})
	}
}

func TestAGhostIsNotDetachedUnlessEveryConditionHolds(t *testing.T) {
	for reason, change := range map[string]func(*world, csi.Handle){
		"is not Ready": func(w *world, _ csi.Handle) { w.nodes[0].Status.Conditions[0].Status = corev1.ConditionUnknown },
		"lists the volume as in use": func(w *world, h csi.Handle) {
			w.nodes[0].Status.VolumesInUse = []corev1.UniqueVolumeName{corev1.UniqueVolumeName("kubernetes.io/csi/csi.proxmox.sinextra.dev^" + h.String())}
		},
		"wants the volume":        func(w *world, _ csi.Handle) { w.use("db", 0); w.attachments = nil },
		"disagree about who they": func(w *world, _ csi.Handle) { w.nodes[0].Status.NodeInfo.SystemUUID = "another" },
		"names the same disk":     func(w *world, h csi.Handle) { h.Zone = ""; w.addVolume("twin", h) },
		"in the boot order":       func(w *world, _ csi.Handle) { check(w.sim.Configure(100, map[string]string{"boot": "order=scsi1"})) },
	} {
		t.Run(reason, func(t *testing.T) {
			w := smallWorld(t)
			change(w, w.addGhost("db", 0, 1))
			report := diagnose(t, w)
			says(t, report.Findings, "ghost-disk:shop/db", reason)
			equal(t, report.Repairs(), nil)
		})
	}
}

func TestARegionThatNothingElseNamesIsWrittenToNoNode(t *testing.T) {
	report := diagnose(t, smallWorld(t), audit.WithRegion("lba"))
	says(t, report.NotChecked, `given as "lba"`)
	equal(t, report.Repairs(), nil)
}

func TestAVolumeIsEncryptedIfItWasMadeSo(t *testing.T) {
	w := smallWorld(t)
	w.addVolume("a", csi.Handle{Region: "lab", Zone: "pve1", Storage: "lvm", Disk: "vm-9999-pvc-a"}).Spec.CSI.NodeStageSecretRef = &corev1.SecretReference{Name: "luks"}
	w.addGhost("b", 0, 1)
	rows := must(w.client().Volumes(t.Context(), audit.VolumesOptions{})).Volumes
	equal(t, []bool{rows[0].Encrypted, rows[1].Encrypted}, []bool{true, false})
}

func TestARunDetachesAtMostItsNumber(t *testing.T) {
	w := smallWorld(t)
	for slot := 1; slot <= 5; slot++ {
		w.addGhost(fmt.Sprint("db", slot), 0, slot)
	}
	result := must(w.client().Fix(t.Context(), diagnose(t, w).Repairs(), quickly))
	equal(t, []any{len(result.Done), result.Left[1].Reason}, []any{3, "one run detaches at most 3"})
	equal(t, ids(diagnose(t, w).Findings), []string{"ghost-disk:shop/db4", "ghost-disk:shop/db5"})
}

func TestDisksThatKubernetesDoesNotCountStillFillSlots(t *testing.T) {
	w := smallWorld(t)
	for slot := 1; slot <= 27; slot++ {
		check(w.sim.Configure(100, map[string]string{csi.Slot(slot).String(): "lvm:1"}))
	}
	findings := diagnose(t, w, audit.WithRegion("lab")).Findings
	equal(t, []any{ids(findings), findings[0].Evidence}, []any{[]string{"slots-low:node-0"}, []string{"22 of 24 slots are taken"}})
}

func TestADrainCannotCountOnATaintedNode(t *testing.T) {
	w := smallWorld(t)
	w.addGhost("db", 0, 1)
	w.use("db", 0)
	w.nodes[2].Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	report := diagnose(t, w)
	equal(t, []any{ids(report.Findings), report.Healthy()}, []any{[]string{"drain-lacks-node:node-0"}, true})

	w.pods[0].Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	w.encoded.Clear()
	equal(t, ids(diagnose(t, w).Findings), nil)
}

type someSnapshots struct {
	list []snapshot.Snapshot
	err  error
}

func (s someSnapshots) List(context.Context, snapshot.Selection) ([]snapshot.Snapshot, error) {
	return s.list, s.err
}

func (someSnapshots) Pools(context.Context, snapshot.Selection) ([]snapshot.Pool, error) {
	return []snapshot.Pool{{Host: "pve1", Storage: "lvm", ThinMetadataFree: 0.05}, {Host: "pve2", Storage: "lvm", ThinMetadataFree: 1}}, nil
}

func TestSnapshotsAreJudgedOnlyWhereTheyCouldBeRead(t *testing.T) {
	w := smallWorld(t)
	snapshots := someSnapshots{err: errors.New("pve2 refuses the key")}
	for slot, name := range []string{"fresh", "undone", "stale"} {
		handle := w.addGhost(name, 0, slot+1)
		w.use(name, 0)
		one := snapshot.Snapshot{Name: name, Host: "pve1", Storage: "lvm", Handle: handle.String(), Created: time.Now()}
		switch name {
		case "undone":
			one.Kind = storage.Undo
		case "stale":
			one.Created = one.Created.Add(-2 * time.Hour)
		}
		snapshots.list = append(snapshots.list, one)
	}
	w.addGhost("unread", 1, 1)
	w.use("unread", 1)
	report := must(w.client(audit.WithSnapshots(snapshots)).Doctor(t.Context(), audit.DoctorOptions{SnapshotAge: time.Hour}))
	equal(t, ids(report.Findings), []string{"snapshot-old:shop/stale", "snapshot-old:shop/undone"})
	says(t, report.NotChecked, "snapshot-old pve2 refuses the key")
}

func TestMetadataIsReadOnTheHostsWhenTheTokenMayNot(t *testing.T) {
	w := smallWorld(t)
	w.addGhost("db", 0, 1)
	w.use("db", 0)
	w.token = w.sim.AddToken("csi@pve!csi", everywhere(csi.Privileges(9, false)...))
	equal(t, ids(diagnose(t, w, audit.WithSnapshots(someSnapshots{})).Findings), []string{"pool-metadata:pve1/lvm"})
}

func TestProxmoxOutOfReachIsAnErrorAndNotAHealthyReport(t *testing.T) {
	w := smallWorld(t)
	w.sim.Inject(proxmoxtest.Fault{Status: 401, Times: proxmoxtest.Forever})
	says(t, second(w.client().Doctor(t.Context(), audit.DoctorOptions{})), "refuses the API token")
	says(t, second(w.client().Doctor(t.Context(), audit.DoctorOptions{Skip: []audit.Check{"ghosts"}})), `no check "ghosts"`, "ghost-disk")
}

func filledWorld(hosts, nodes, volumes int) *world {
	w := newWorld(hosts, nodes)
	for i := range volumes {
		w.addGhost(fmt.Sprint(i), i%nodes, 1+i/nodes)
		w.use(fmt.Sprint(i), i%nodes)
	}
	return w
}

func TestMoreVolumesTakeNoMoreRequests(t *testing.T) {
	t.Parallel()
	requests := func(volumes int) int {
		w := filledWorld(2, 10, volumes)
		defer w.close()
		equal(t, ids(diagnose(t, w).Findings), nil)
		equal(t, len(must(w.client().Volumes(t.Context(), audit.VolumesOptions{})).Volumes), volumes)
		return len(w.sim.Requests()) + int(w.requests.Load())
	}
	equal(t, requests(150), requests(2))
}

// BenchmarkLargeCluster has 2,000 volumes on 100 nodes and 10 hosts, with 20 ms
// added to every request to either API.
func BenchmarkLargeCluster(b *testing.B) {
	const latency = 20 * time.Millisecond
	w := filledWorld(10, 100, 2000)
	defer w.close()
	w.latency = latency
	measure := func(name string, call func(*audit.Client) int) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				w.sim.ClearRequests()
				w.requests.Store(0)
				// A new client each time, as each command has.
				equal(b, call(w.client()), 0)
			}
			b.ReportMetric(float64(len(w.sim.Requests())+int(w.requests.Load())), "requests")
		})
	}
	doctor := func(c *audit.Client) int { return len(must(c.Doctor(b.Context(), audit.DoctorOptions{})).Findings) }

	w.sim.SetTiming(proxmoxtest.Timing{Latency: latency})
	measure("volumes", func(c *audit.Client) int {
		return 2000 - len(must(c.Volumes(b.Context(), audit.VolumesOptions{})).Volumes)
	})
	measure("doctor", doctor)

	var turn sync.Mutex
	w.sim.SetTiming(proxmoxtest.Timing{})
	w.sim.Inject(proxmoxtest.Fault{Times: proxmoxtest.Forever, Before: func(proxmoxtest.Request) {
		turn.Lock()
		defer turn.Unlock()
		time.Sleep(latency)
	}})
	measure("baseline: doctor, one Proxmox request at a time", doctor)
}
