package audit_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func TestEachClaimIsFollowedToItsDisk(t *testing.T) {
	l := newLab(t)
	l.apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: later, namespace: shop},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	l.remove("/api/v1/namespaces/shop/persistentvolumeclaims/later")
	db, idle := l.volume("db"), l.volume("idle")
	inventory := must(l.client.Volumes(t.Context(), audit.VolumesOptions{Namespace: "shop"}))
	equal(t, inventory.Volumes, []audit.Volume{
		{
			Namespace: "shop", Claim: "db", Status: audit.Attached, Pods: []string{"db"}, Node: "n-2", VMID: l.VMID("n-2"), Slot: "scsi1",
			Host: "pve2", Storage: "data", Disk: db.Name, PersistentVolume: db.PV, Class: "data", Size: gib / 2, SnapshotsUnknown: true,
		},
		{
			Namespace: "shop", Claim: "idle", Status: audit.Detached,
			Host: "pve1", Storage: "data", Disk: idle.Name, PersistentVolume: idle.PV, Class: "data", Size: gib / 2, SnapshotsUnknown: true,
		},
		{Namespace: "shop", Claim: "later", Status: audit.Pending, Storage: "data", Class: "data", Size: gib},
	})
	equal(t, inventory.Nodes[1], audit.NodeUsage{Node: "n-2", Host: "pve2", VMID: l.VMID("n-2"), Used: 1, Limit: 24})
	equal(t, []any{len(inventory.Storages), inventory.Storages[1].Volumes, inventory.Storages[1].Provisioned}, []any{3, 1, int64(gib / 2)})

	equal(t, len(must(l.client.Volumes(t.Context(), audit.VolumesOptions{Selector: "app=idle"})).Volumes), 1)
	equal(t, must(l.client.Volumes(t.Context(), audit.VolumesOptions{Namespace: "default"})).Volumes, nil)
	says(t, second(l.client.Volumes(t.Context(), audit.VolumesOptions{Selector: "a==="})), "the selector")
	equal(t, errors.Is(second(l.client.Chain(t.Context(), "shop", "none")), audit.ErrNotFound), true)
}

func states(chain *audit.Chain) (out []audit.LinkState) {
	for _, link := range chain.Links {
		out = append(out, link.State)
	}
	return out
}

func TestAChainMarksItsBrokenLinkAndTheTaskThatFailed(t *testing.T) {
	l := newLab(t)
	equal(t, fmt.Sprint(states(must(l.client.Chain(t.Context(), "shop", "db")))), "[ok ok ok ok ok ok ok ok]")

	mend := l.sim.Inject(proxmoxtest.Fault{Method: "POST", Path: configPath, Times: proxmoxtest.Forever, FailTask: "no more hot-plugging"})
	l.mount()
	defer func() {
		// An attach that succeeds just as its pod is deleted can stay attached.
		mend()
		ok(t, l.WaitReady(t.Context(), "shop", "idle"))
	}()
	l.expect("attachment-failing:shop/idle")
	chain := must(l.client.Chain(t.Context(), "shop", "idle"))
	equal(t, fmt.Sprint(states(chain)), "[idle ok ok broken ok ok idle ok]")
	equal(t, []any{chain.Volume.Status, chain.FailedTask.Type, chain.FailedTask.Status}, []any{audit.Broken, "qmconfig", "no more hot-plugging"})
	says(t, chain.FailedTask.Log, l.disk("idle"))
}

func TestAChainOnAHostThatIsDownIsUnknownNotBroken(t *testing.T) {
	l := newLab(t)
	l.sim.SetOnline("pve2", false)
	defer l.sim.SetOnline("pve2", true)
	chain := must(l.client.Chain(t.Context(), "shop", "db"))
	equal(t, fmt.Sprint(chain.Volume.Status, states(chain), chain.Warnings), "Unknown[ok ok ok ok ok unknown unknown unknown] [host pve2 is offline]")
}
