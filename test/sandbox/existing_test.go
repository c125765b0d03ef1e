package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

// The driver's controller may run on any node, so the tests that stop a VM or
// take its rights away are not parallel.
var rig = Shared{Existing: ExistingOptions{Nodes: 5}, Options: Options{Hosts: 2, Proxmox: func(c *proxmoxtest.Config) {
	c.Storages = append(c.Storages, proxmoxtest.Storage{Name: "ceph", Type: "rbd", Shared: true, Content: []string{"images"}})
}}}

func TestMain(m *testing.M) {
	code := m.Run()
	rig.Close()
	os.Exit(code)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	check(t, poll(t.Context(), what, func() (bool, error) { return done(), nil }))
}

func awaitEvent(t *testing.T, c *Cluster, namespace, text string) {
	t.Helper()
	eventually(t, "an event that says "+text, func() bool {
		events := must(c.Client.CoreV1().Events(namespace).List(t.Context(), metav1.ListOptions{}))(t)
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) })
	})
}

// slots returns a node's VM's disks of the driver, by slot.
func slots(c *Cluster, node string) map[string]string {
	vm, _ := c.Sandbox.Proxmox.Guest(c.VMID(node))
	found := map[string]string{}
	for key, value := range vm.Config {
		if strings.Contains(value, "-pvc-") {
			found[key] = value
		}
	}
	return found
}

func TestAClaimGetsTheRealDriversHandleAndSlot(t *testing.T) {
	t.Parallel()
	c, ctx := rig.Get(t), t.Context()
	ns := c.Namespace(t)
	must(c.Run(ctx, Workload{Namespace: ns, Name: "db", Kind: Pod, Node: "existing-2", Size: 100 << 20}))(t)

	volume := must(c.Volume(ctx, ns, "db"))(t)
	if want := "sandbox/pve2/data/9999/vm-9999-" + volume.PV + ".raw"; volume.Handle != want || volume.Size != 512<<20 {
		t.Errorf("got %+v, want 512 MiB with handle %s", volume, want)
	}
	if drive := slots(c, "existing-2")["scsi1"]; !strings.HasPrefix(drive, "data:"+volume.Name) || !strings.Contains(drive, "wwn=0x5056432d49443031") {
		t.Errorf("scsi1 is %q", drive)
	}
	node := must(c.Client.CoreV1().Nodes().Get(ctx, "existing-2", metav1.GetOptions{}))(t)
	if got := fmt.Sprint(node.Status.VolumesInUse); got != "[kubernetes.io/csi/csi.proxmox.sinextra.dev^"+volume.Handle+"]" {
		t.Errorf("volumesInUse is %s", got)
	}
	check(t, c.Write(ctx, ns, "db", []byte("ledger")))
	if got := must(c.Read(ctx, ns, "db", 6))(t); string(got) != "ledger" {
		t.Errorf("read %q", got)
	}

	t.Run("and grows while it is attached", func(t *testing.T) {
		claims := c.Client.CoreV1().PersistentVolumeClaims(ns)
		must(claims.Patch(ctx, "db", types.MergePatchType, []byte(`{"spec": {"resources": {"requests": {"storage": "1Gi"}}}}`), metav1.PatchOptions{}))(t)
		eventually(t, "the claim to grow", func() bool {
			return must(claims.Get(ctx, "db", metav1.GetOptions{}))(t).Status.Capacity.Storage().Value() == 1<<30
		})
		if drive := slots(c, "existing-2")["scsi1"]; !strings.Contains(drive, "size=1G") {
			t.Errorf("scsi1 is %q", drive)
		}
	})

	t.Run("and is unplugged and deleted with the claim", func(t *testing.T) {
		check(t, c.Client.CoreV1().Pods(ns).Delete(ctx, "db", metav1.DeleteOptions{}))
		check(t, c.Client.CoreV1().PersistentVolumeClaims(ns).Delete(ctx, "db", metav1.DeleteOptions{}))
		eventually(t, "the PV to go", func() bool {
			_, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, volume.PV, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		})
		if left := slots(c, "existing-2"); len(left) > 0 {
			t.Errorf("the VM still has %v", left)
		}
		if slices.Contains(c.Sandbox.Proxmox.Volumes("pve2", DataStorage), "data:"+volume.Name) {
			t.Error("the disk is still there")
		}
	})
}

func TestASharedDiskHasNoZoneAndAnEncryptedOneNeedsItsSecret(t *testing.T) {
	t.Parallel()
	c, ctx := rig.Get(t), t.Context()
	ns := c.Namespace(t)
	check(t, c.Apply(ctx, `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: luks}
provisioner: csi.proxmox.sinextra.dev
parameters:
  storage: ceph
  csi.storage.k8s.io/node-stage-secret-name: luks
  csi.storage.k8s.io/node-stage-secret-namespace: ${pvc.namespace}
`))
	must(c.create(ctx, Workload{Namespace: ns, Name: "vault", Class: "luks", Node: "existing-1"}))(t)
	awaitEvent(t, c, ns, "failed to find the secret luks")

	must(c.Client.CoreV1().Secrets(ns).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "luks"}}, metav1.CreateOptions{}))(t)
	check(t, c.WaitReady(ctx, ns, "vault"))
	if volume := must(c.Volume(ctx, ns, "vault"))(t); volume.Handle != "sandbox//ceph/vm-9999-"+volume.PV {
		t.Errorf("the handle is %s", volume.Handle)
	}
}

func TestAHungPodKeepsItsDiskAndAPausedDriverLeavesItPluggedIn(t *testing.T) {
	t.Parallel()
	c, ctx := rig.Get(t), t.Context()
	ns := c.Namespace(t)
	must(c.Run(ctx, Workload{Namespace: ns, Name: "stuck", Kind: Pod, Node: "existing-3"}))(t)
	release, resume := c.SetPods(ns, "stuck", Hang), c.PauseDriver(ns)
	pods := c.Client.CoreV1().Pods(ns)
	check(t, pods.Delete(ctx, "stuck", metav1.DeleteOptions{}))

	// The stand-ins have had every chance once another workload has come and gone.
	settle := func(name string) {
		must(c.Run(ctx, Workload{Namespace: c.Namespace(t), Name: name, Kind: Unused, Node: "existing-1"}))(t)
	}
	settle("first")
	must(pods.Get(ctx, "stuck", metav1.GetOptions{}))(t)

	release()
	settle("second")
	if _, err := pods.Get(ctx, "stuck", metav1.GetOptions{}); !apierrors.IsNotFound(err) || len(slots(c, "existing-3")) != 1 {
		t.Fatalf("want no pod and one disk, got %v and %v", err, slots(c, "existing-3"))
	}

	resume()
	check(t, c.WaitDetached(ctx, ns, "stuck"))
	if left := slots(c, "existing-3"); len(left) > 0 {
		t.Errorf("the VM still has %v", left)
	}
}

func TestPodsCrashAndCompleteWhenTold(t *testing.T) {
	t.Parallel()
	c, ctx := rig.Get(t), t.Context()
	ns := c.Namespace(t)
	mend := c.SetPods(ns, "db-", Crash)
	must(c.create(ctx, Workload{Namespace: ns, Name: "db", Kind: StatefulSet, Node: "existing-1"}))(t)
	awaitEvent(t, c, ns, "Back-off restarting failed container")
	mend()
	check(t, c.WaitReady(ctx, ns, "data-db-0"))

	must(c.Run(ctx, Workload{Namespace: ns, Name: "import", Kind: Job, Node: "existing-1"}))(t)
	c.SetPods(ns, "import", Complete)
	eventually(t, "the Job to succeed", func() bool {
		return must(c.Client.BatchV1().Jobs(ns).Get(ctx, "import", metav1.GetOptions{}))(t).Status.Succeeded == 1
	})
}

func TestAServiceAccountHasOnlyTheRightsThatItWasGiven(t *testing.T) {
	t.Parallel()
	c := rig.Get(t)
	ns := c.Namespace(t)
	client := must(kubernetes.NewForConfig(must(c.ServiceAccountConfig(t.Context(), ns, "default"))(t)))(t)
	if _, err := client.CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("got %v, want forbidden", err)
	}
}

func TestTheDriverHasOnlyItsTokensRights(t *testing.T) {
	c, ctx := rig.Get(t), t.Context()
	ns := c.Namespace(t)
	grant := func(privileges ...string) {
		c.Sandbox.Proxmox.AddToken("existing-csi@pve!csi", proxmoxtest.Grant{Path: "/", Privileges: privileges})
	}
	grant("VM.Audit", "VM.Config.Disk", "Datastore.Allocate", "Datastore.Audit")
	must(c.create(ctx, Workload{Namespace: ns, Name: "db", Node: "existing-1"}))(t)
	awaitEvent(t, c, ns, "Permission check failed (/storage/data, Datastore.AllocateSpace)")
	if _, err := c.Volume(ctx, ns, "db"); !errors.Is(err, errUnbound) {
		t.Errorf("got %v, want an unbound claim", err)
	}

	grant(driverPrivileges...)
	check(t, c.WaitReady(ctx, ns, "db"))
}

func TestAVolumeLeavesAStoppedVMThatIsOutOfService(t *testing.T) {
	c, ctx := rig.Get(t), t.Context()
	ns, nodes := c.Namespace(t), c.Client.CoreV1().Nodes()
	must(c.Run(ctx, Workload{Namespace: ns, Name: "db", Kind: Pod, Node: "existing-4"}))(t)
	before := must(nodes.Get(ctx, "existing-4", metav1.GetOptions{}))(t)
	taint := func(taints string) {
		must(nodes.Patch(ctx, "existing-4", types.MergePatchType, []byte(`{"spec": {"taints": `+taints+`}}`), metav1.PatchOptions{}))(t)
	}

	check(t, c.Sandbox.Proxmox.SetPower(c.VMID("existing-4"), false))
	awaitNode(t, c, "existing-4", "to be lost", func(n *corev1.Node) bool { return !isReady(n) })
	taint(`[{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]`)
	eventually(t, "the pod's eviction", func() bool {
		pod, err := c.Client.CoreV1().Pods(ns).Get(ctx, "db", metav1.GetOptions{})
		return err != nil || pod.DeletionTimestamp != nil
	})
	// The garbage collector would do this, but looks only every 20 s.
	_ = c.Client.CoreV1().Pods(ns).Delete(ctx, "db", *metav1.NewDeleteOptions(0))
	check(t, c.WaitDetached(ctx, ns, "db"))
	if left := slots(c, "existing-4"); len(left) > 0 {
		t.Errorf("the VM still has %v", left)
	}

	taint("null")
	check(t, c.Sandbox.Proxmox.SetPower(c.VMID("existing-4"), true))
	awaitNode(t, c, "existing-4", "to be back with a new boot ID", func(n *corev1.Node) bool {
		return isReady(n) && n.Status.NodeInfo.BootID != before.Status.NodeInfo.BootID
	})
}

func TestADiskNeedsAVirtIOControllerAndAFreeSlot(t *testing.T) {
	c, ctx := rig.Get(t), t.Context()
	ns, pve, vmid := c.Namespace(t), c.Sandbox.Proxmox, c.VMID("existing-5")
	powerCycle := func(set map[string]string) {
		check(t, errors.Join(pve.SetPower(vmid, false), pve.Configure(vmid, set), pve.SetPower(vmid, true)))
	}
	full := map[string]string{"scsihw": "lsi"}
	for slot := 1; slot <= 29; slot++ {
		full[fmt.Sprint("scsi", slot)] = "local-lvm:1"
	}
	powerCycle(full)
	must(c.create(ctx, Workload{Namespace: ns, Name: "db", Kind: Pod, Node: "existing-5"}))(t)
	awaitEvent(t, c, ns, "no free lun found")

	check(t, pve.Configure(vmid, map[string]string{"scsi29": ""}))
	awaitEvent(t, c, ns, "no VirtIO SCSI controller")

	powerCycle(map[string]string{"scsihw": "virtio-scsi-pci"})
	check(t, c.WaitReady(ctx, ns, "db"))
	if got := slots(c, "existing-5"); got["scsi29"] == "" {
		t.Errorf("the VM has %v", got)
	}
}

func awaitNode(t *testing.T, c *Cluster, name, what string, done func(*corev1.Node) bool) *corev1.Node {
	t.Helper()
	var node *corev1.Node
	check(t, poll(t.Context(), "node "+name+" "+what, func() (ok bool, err error) {
		node, err = c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		return err == nil && done(node), err
	}))
	return node
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
