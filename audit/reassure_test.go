package audit_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot/manifests"
	"github.com/kubepve/kubepve/snapshot/retention"
)

// addIdle makes a volume on a host, in no VM.
func (w *world) addIdle(name, host string) *corev1.PersistentVolume {
	handle := csi.Handle{Region: "lab", Zone: host, Storage: "lvm", Disk: "vm-9999-pvc-" + name}
	check(w.sim.AddVolume(host, handle.VolumeID(), gib))
	return w.addVolume(name, handle)
}

func (w *world) addClass(name, storage string) {
	w.classes = append(w.classes, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: csi.DriverName, Parameters: map[string]string{csi.ParamStorage: storage},
	})
}

func (w *world) schedule(claims, days int) {
	for i := range claims {
		w.addIdle(fmt.Sprint(i), "pve1")
	}
	w.cronJobs = must(manifests.CronJob(manifests.CronJobOptions{Image: "i", SSHSecret: "s", Schedule: manifests.Schedule{Keep: retention.Policy{Daily: days}}}))
}

func TestTheDoctorDoesNotReassureFalsely(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		plant    func(*world)
		want     []string
		evidence string
	}{
		"a volume on a host without a node, and with no node affinity": {func(w *world) {
			w.addIdle("db", "pve2").Spec.NodeAffinity = nil
			w.nodes = []*corev1.Node{w.nodes[0], w.nodes[2]}
		}, []string{"volume-unreachable:shop/db"}, "no node runs there"},
		"a class on a storage that Proxmox lacks": {func(w *world) {
			w.addClass("good", "lvm")
			w.addClass("bad", "lmv")
		}, []string{"class-unreachable:bad"}, "Proxmox has no storage lmv"},
		"a driver without its controller": {func(w *world) {
			w.addIdle("db", "pve1")
			w.driver = w.driver[1:]
		}, []string{"driver-down:controller"}, "it has no pod"},
		"a volume reserved for a claim that is bound elsewhere": {func(w *world) {
			w.addIdle("db", "pve1")
			old := w.addIdle("old", "pve1")
			old.Spec.ClaimRef, old.Status.Phase, w.claims = &corev1.ObjectReference{Namespace: "shop", Name: "db"}, corev1.VolumeAvailable, w.claims[:1]
		}, []string{"volume-released:pvc-old"}, "claim shop/db is bound to pvc-db"},
		"a guest that owns a disk of a hand-made volume": {func(w *world) {
			handle := csi.Handle{Region: "lab", Zone: "pve1", Storage: "lvm", Disk: "vm-555-disk-1"}
			w.addVolume("old", handle)
			check(w.sim.AddVolume("pve1", handle.VolumeID(), gib))
			check(w.sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 555}))
		}, []string{"owner-vmid:555"}, "shop/old"},
		"an expired CA": {func(w *world) {
			public, private, _ := ed25519.GenerateKey(nil)
			ca := &x509.Certificate{NotAfter: time.Now().Add(-time.Hour)}
			w.ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, ca, ca, public, private))})
		}, []string{"certificate-expiry:kubernetes"}, "is valid until"},
		"a schedule that outgrows the volume group": {func(w *world) { w.schedule(70, 14) }, []string{"volume-group-metadata:pve1/pve"}, "and so needs 980"},
		"a schedule that fits":                      {func(w *world) { w.schedule(70, 5) }, nil, ""},
		"other people's snapshots, which are no stray disks": {func(w *world) {
			w.addClass("fast", "lvm")
			const id = "0b6c6a52-7d0f-4d5e-9a55-3c1f0e6b2d11"
			check(w.sim.AddVolume("pve1", "lvm:vm-9999-snapshot-"+id, gib))
			check(w.sim.AddVolume("pve1", "lvm:vm-9999-pvc-"+id+"_snap_20250131_0300", gib))
		}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := smallWorld(t)
			c.plant(w)
			found := diagnose(t, w).Findings
			if equal(t, ids(found), c.want); len(found) > 0 {
				says(t, found[0].Evidence, c.evidence)
			}
		})
	}
}

func TestATypoInTheDriversRegionRelabelsNoNode(t *testing.T) {
	l := newLab(t)
	secrets := l.Client.CoreV1().Secrets(csi.DefaultNamespace)
	replace := func(from, to string) {
		secret := must(secrets.Get(l.ctx(), csi.ChartName, metav1.GetOptions{}))
		secret.Data[csi.ConfigKey] = bytes.Replace(secret.Data[csi.ConfigKey], []byte("region: "+from), []byte("region: "+to), 1)
		must(secrets.Update(l.ctx(), secret, metav1.UpdateOptions{}))
	}
	replace("sandbox", "typo")
	defer replace("typo", "sandbox")
	for _, opts := range [][]audit.Option{nil, {audit.WithRegion("typo")}} {
		report := must(must(audit.New(l.Config, l.sim.Client(""), opts...)).Doctor(l.ctx(), audit.DoctorOptions{}))
		equal(t, []any{ids(report.Findings), len(report.Repairs())}, []any{[]string{"driver-region:sandbox", usual}, 0})
	}
}

func TestAFencedClaimIsNotShownAsHealthy(t *testing.T) {
	l := newLab(t)
	l.journal("Working", "true", l.volume("idle").PV)
	chain := must(l.client.Chain(l.ctx(), "shop", "idle"))
	equal(t, []any{chain.Volume.Status, ids(chain.Findings)}, []any{audit.Fenced, []string{"fence-up:shop/idle"}})
}

func TestTheAuditRoleIsEnough(t *testing.T) {
	l := newLab(t)
	for _, object := range must(manifests.RBAC(manifests.RBACOptions{
		Roles: []manifests.Role{manifests.RoleAudit}, DriverSecret: types.NamespacedName{Namespace: csi.DefaultNamespace, Name: csi.ChartName},
	})) {
		l.apply("%s", must(object.MarshalJSON()))
	}
	config := rest.CopyConfig(l.Config)
	config.Impersonate.UserName = "system:serviceaccount:kube-system:kubepve-audit"
	l.client = must(audit.New(config, l.sim.Client("")))
	l.eventually("the role", func() error { return second(l.client.Chain(l.ctx(), "shop", "db")) })
	l.expect()
}
