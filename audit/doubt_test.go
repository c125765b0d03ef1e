package audit_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func TestAnAttachUnderWayIsNeverAGhost(t *testing.T) {
	l := newLab(t)
	// The driver has plugged the disk in, and has not heard that it did.
	plugged, answer := make(chan struct{}), make(chan struct{})
	defer close(answer)
	l.sim.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu/*/config", After: func(proxmoxtest.Request) {
		l.sim.Settle()
		close(plugged)
		<-answer
	}})
	// All that happens after the doctor has first listed the attachments.
	l.sim.Inject(proxmoxtest.Fault{Path: fmt.Sprintf("/nodes/pve1/qemu/%d/pending", l.VMID("n-1")), Before: func(proxmoxtest.Request) {
		l.mount()
		<-plugged
	}})
	for range 2 {
		equal(t, ids(l.doctor().Findings), []string{usual})
	}
	says(t, l.option("n-1", "scsi1"), l.disk("idle"))
	equal(t, must(l.client.Chain(t.Context(), "shop", "idle")).Volume.Status, audit.Attaching)
}

func TestADetachThatEndsDuringTheCheckIsNoFinding(t *testing.T) {
	for name, fault := range map[string]func(detach func(proxmoxtest.Request)) proxmoxtest.Fault{
		"before the VM is read": func(detach func(proxmoxtest.Request)) proxmoxtest.Fault { return proxmoxtest.Fault{Before: detach} },
		"after the VM is read":  func(detach func(proxmoxtest.Request)) proxmoxtest.Fault { return proxmoxtest.Fault{After: detach} },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.mount()
			ok(t, l.WaitReady(t.Context(), "shop", "idle"))
			f := fault(func(proxmoxtest.Request) { l.unmount() })
			f.Path = fmt.Sprintf("/nodes/pve1/qemu/%d/pending", l.VMID("n-1"))
			l.sim.Inject(f)
			equal(t, ids(l.doctor().Findings), []string{usual})
		})
	}
}

func TestWhatCannotBeSeenIsNotCheckedAndNeverMissing(t *testing.T) {
	for name, c := range map[string]struct {
		blind func(*lab) (token string)
		gaps  []audit.Check
	}{
		"a host that is offline": {func(l *lab) string {
			l.sim.SetOnline("pve2", false)
			l.Cleanup(func() { l.sim.SetOnline("pve2", true) })
			return ""
		}, []audit.Check{audit.GhostDisk, audit.AttachmentWithoutDisk, audit.DiskMissing, audit.PoolData, audit.ProviderID}},
		"a VM that is hidden": {func(l *lab) string {
			return l.sim.AddToken("op@pve!op", everywhere(append(csi.Privileges(9, false), "Sys.Audit")...),
				proxmoxtest.Grant{Path: fmt.Sprint("/vms/", l.VMID("n-2"))})
		}, []audit.Check{audit.AttachmentWithoutDisk, audit.ProviderID, audit.VMIdentity, audit.GhostDisk}},
		"disks that are hidden": {func(l *lab) string {
			return l.sim.AddToken("op@pve!op", everywhere("Datastore.Audit", "Sys.Audit", "VM.Audit"))
		}, []audit.Check{audit.DiskMissing, audit.DiskWithoutVolume}},
		"the driver's own token": {func(l *lab) string {
			return l.sim.AddToken(driverToken, everywhere(csi.Privileges(9, false)...))
		}, []audit.Check{audit.TokenExpiry, audit.PoolMetadata}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			report := must(must(audit.New(l.Config, l.sim.Client(c.blind(l)))).Doctor(t.Context(), audit.DoctorOptions{}))
			equal(t, ids(report.Findings), []string{usual})
			for _, check := range c.gaps {
				if slices.Contains(report.Passed, check) || !slices.ContainsFunc(report.NotChecked, func(g audit.Gap) bool { return g.Check == check }) {
					t.Errorf("%s is not among the gaps %v", check, report.NotChecked)
				}
			}
		})
	}
}
