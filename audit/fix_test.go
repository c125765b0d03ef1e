package audit_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

var quickly = audit.FixOptions{Wait: time.Millisecond}

const configPath = "/nodes/*/qemu/*/config"

// haunt puts the idle disk in n-1's VM, and returns the repair for that.
func (l *lab) haunt() []audit.Repair {
	l.configure("n-1", "scsi7", l.disk("idle"))
	return l.expect("ghost-disk:shop/idle").Repairs
}

// whileWaiting runs f once the ghost has been confirmed for the first time.
func whileWaiting(f func()) audit.FixOptions {
	return audit.FixOptions{Wait: time.Millisecond, OnEvent: func(e progress.Event) {
		if e.State == progress.Working {
			f()
		}
	}}
}

func TestFixSetsLabelsAndDetachesAGhostUnderItsDigest(t *testing.T) {
	l := newLab(t)
	l.haunt()
	l.label("n-3", csi.LabelZone, "pve9")
	l.sim.ClearRequests()
	result := must(l.client.Fix(t.Context(), l.doctor().Repairs(), quickly))
	equal(t, []int{len(result.Done), len(result.Left)}, []int{2, 0})
	l.expect()
	says(t, l.sim.Volumes("pve1", "data"), l.disk("idle"))

	var writes []string
	for _, r := range l.sim.Requests() {
		if r.IsWrite() {
			writes = append(writes, fmt.Sprint(r.Params.Get("delete"), " ", len(r.Params.Get("digest")), " ", len(r.Params)))
		}
	}
	equal(t, writes, []string{"scsi7 40 2"})
}

func TestFixLeavesAGhostThatAPodComesToWant(t *testing.T) {
	l := newLab(t)
	repairs := l.haunt()
	result := must(l.client.Fix(t.Context(), repairs, whileWaiting(func() {
		l.apply(`{apiVersion: v1, kind: Pod, metadata: {name: waiting, namespace: shop}, spec: {nodeSelector: {no: where},
  containers: [{name: app, image: "app:1"}], volumes: [{name: data, persistentVolumeClaim: {claimName: idle}}]}}`)
		l.remove("/api/v1/namespaces/shop/pods/waiting")
	})))
	says(t, result.Left[0].Reason, "pod waiting wants the volume")
	says(t, l.option("n-1", "scsi7"), l.disk("idle"))
}

func TestFixLeavesAGhostWhoseVMChangesAtTheLastMoment(t *testing.T) {
	l := newLab(t)
	repairs := l.haunt()
	l.sim.Inject(proxmoxtest.Fault{Method: "POST", Path: configPath, Before: func(proxmoxtest.Request) { l.configure("n-1", "description", "changed") }})
	says(t, must(l.client.Fix(t.Context(), repairs, quickly)).Left[0].Reason, "config changed")
	says(t, l.option("n-1", "scsi7"), l.disk("idle"))
}

func TestFixPutsBackADiskThatTheDriverTookOverAtTheLastMoment(t *testing.T) {
	l := newLab(t)
	repairs := l.haunt()
	// The driver finds the disk in place, and so changes nothing in the VM.
	l.sim.Inject(proxmoxtest.Fault{Method: "POST", Path: configPath, Before: func(proxmoxtest.Request) {
		l.mount()
		ok(t, l.WaitReady(t.Context(), "shop", "idle"))
	}})
	says(t, must(l.client.Fix(t.Context(), repairs, quickly)).Left[0].Reason, "attached again")
	says(t, l.option("n-1", "scsi7"), l.disk("idle"))
	l.expect()
}

func TestFixTakesBackAPendingRemovalOfADiskThatIsInUseAgain(t *testing.T) {
	l := newLab(t)
	repairs := l.haunt()
	l.sim.HoldDisk(l.VMID("n-1"), "scsi7", true)
	defer l.sim.HoldDisk(l.VMID("n-1"), "scsi7", false)
	l.sim.Inject(proxmoxtest.Fault{Method: "POST", Path: configPath, Before: func(proxmoxtest.Request) {
		l.mount()
		ok(t, l.WaitReady(t.Context(), "shop", "idle"))
	}})
	says(t, must(l.client.Fix(t.Context(), repairs, quickly)).Left[0].Reason, "attached again")
	guest, _ := l.sim.Guest(l.VMID("n-1"))
	equal(t, len(guest.Pending), 0)
	l.expect()
}

func TestFixWaitsBeforeItDetaches(t *testing.T) {
	l := newLab(t)
	repairs := l.haunt()
	var began time.Time
	opts := whileWaiting(func() { began = time.Now() })
	opts.Wait = 2 * time.Second
	equal(t, len(must(l.client.Fix(t.Context(), repairs, opts)).Done), 1)
	if waited := time.Since(began); waited < opts.Wait {
		t.Errorf("it detached after %s", waited)
	}
}

func TestFixMakesNoRepairThatItWouldNotPropose(t *testing.T) {
	l := newLab(t)
	forged := []audit.Repair{
		{Action: audit.Detach, Subject: "shop/db", Node: "n-2", Host: "pve2", VMID: l.VMID("n-2"), Slot: "scsi1", Disk: l.disk("db")},
		{Action: audit.Label, Subject: "n-2", Node: "n-2", Labels: map[string]string{csi.LabelZone: "pve9"}},
	}
	result := must(l.client.Fix(t.Context(), forged, quickly))
	equal(t, []int{len(result.Done), len(result.Left)}, []int{0, 2})
	equal(t, must(l.Client.CoreV1().Nodes().Get(t.Context(), "n-2", metav1.GetOptions{})).Labels[csi.LabelZone], "pve2")
}

func TestFixDetachesNothingWhenItsWaitIsCutShort(t *testing.T) {
	l := newLab(t)
	repairs := l.haunt()
	ctx, cancel := context.WithCancel(t.Context())
	opts := whileWaiting(cancel)
	opts.Wait = 0 // A minute.
	_, err := l.client.Fix(ctx, repairs, opts)
	equal(t, errors.Is(err, context.Canceled), true)
	says(t, l.option("n-1", "scsi7"), l.disk("idle"))
}

func TestFixReportsAGuestThatWillNotLetGo(t *testing.T) {
	l := newLab(t)
	repairs := l.haunt()
	l.sim.HoldDisk(l.VMID("n-1"), "scsi7", true)
	defer l.sim.HoldDisk(l.VMID("n-1"), "scsi7", false)
	says(t, second(l.client.Fix(t.Context(), repairs, quickly)), "detach "+l.disk("idle"), "still busy in guest")
	l.expect("detach-stuck:shop/idle")
}
