package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

// These tests are about what else goes on in Proxmox around a cluster's VMs.

func TestBesideBackupsAndHighAvailability(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, sandbox.FileOptions{ControlPlanes: 1, Workers: 2}).withSecrets(t)
	live(t, r,
		chapter{"a VM that a backup holds is not drained until it is free", waitForBackup},
		chapter{"a pending change costs one reboot", applyPending},
		chapter{"a VM that does not start with its new settings gets its old ones", failStart},
		chapter{"a replaced node keeps its firewall, pool, ACL, HA and backup entry", carryOver},
		chapter{"a node under HA boots once in a roll", rollUnderHA},
		chapter{"a migrated node is found on its new host", migrate},
	)
	r.checkRequests(t, 9)
}

func waitForBackup(t *testing.T, r *rig) {
	vmid := r.vm(t, "lab-worker-1").VMID
	must(t, r.Proxmox.Configure(vmid, map[string]string{"lock": "backup"}))
	r.pool("worker").Memory += spec.GiB
	contains(t, strings.Join(r.plan(t).Warnings, "\n"), "(lab-worker-1) is locked in Proxmox (backup)")
	must(t, r.applyUntil(t.Context(), cluster.StepVMLock, "lab-worker-1"))
	same(t, "cordoned", false, r.node(t, "lab-worker-1").Spec.Unschedulable)
	same(t, "switched off", nil, r.did(talostest.PoweredOff))

	r.onEvent = func(e progress.Event) {
		if e.Step == cluster.StepVMLock {
			must(t, r.Proxmox.Configure(vmid, map[string]string{"lock": ""}))
		}
	}
	r.apply(t)
	r.onEvent = nil
	same(t, "boots", []string{"lab-worker-1", "lab-worker-2"}, r.did(talostest.Booted))
}

func applyPending(t *testing.T, r *rig) {
	r.pool("worker").CPU++
	for _, name := range []string{"lab-worker-1", "lab-worker-2"} {
		must(t, r.Proxmox.Call("PUT", vmPath(r.vm(t, name))+"/config", fmt.Sprint("cores=", r.pool("worker").CPU)))
		same(t, "pending changes", 1, len(r.vm(t, name).Pending))
	}
	r.apply(t)
	same(t, "boots", []string{"lab-worker-1", "lab-worker-2"}, r.did(talostest.Booted))
}

func vmPath(guest proxmoxtest.Guest) string {
	return fmt.Sprintf("/nodes/%s/qemu/%d", guest.Host, guest.VMID)
}

func failStart(t *testing.T, r *rig) {
	before := r.vm(t, "lab-worker-1").Config["memory"]
	r.pool("worker").Memory += spec.GiB
	r.Proxmox.Inject(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/status/start", FailTask: "cannot allocate memory"})
	_, _, err := r.try(t.Context(), (*cluster.Cluster).Plan, nil)
	wantError(t, err, "cannot allocate memory", "it runs again with its old settings")
	guest := r.vm(t, "lab-worker-1")
	same(t, "the VM", []any{true, before}, []any{guest.Running, guest.Config["memory"]})
	r.pool("worker").Memory -= spec.GiB
	r.apply(t)
}

func carryOver(t *testing.T, r *rig) {
	ctx, old, root := t.Context(), r.vm(t, "lab-worker-2"), r.Proxmox.Client(r.Proxmox.RootToken())
	vmid := strconv.Itoa(old.VMID)
	must(t, errors.Join(
		r.Proxmox.Call("POST", "/pools", "poolid=k8s"), r.Proxmox.Call("PUT", "/pools", "poolid=k8s&vms="+vmid),
		r.Proxmox.Call("POST", vmPath(old)+"/firewall/rules", "type=in&action=DROP&proto=tcp&dport=22&enable=1"),
		r.Proxmox.Call("POST", "/cluster/ha/resources", "max_restart=3&sid=vm:"+vmid),
		r.Proxmox.Call("POST", "/cluster/backup", fmt.Sprintf("id=nightly&schedule=daily&vmid=%s,%d", vmid, r.vm(t, "lab-cp-1").VMID)),
		root.Grant(ctx, proxmox.ACL{Path: "/vms/" + vmid, Role: "Administrator", Subject: "root@pam"}),
	))
	plan, err := r.open(t).PlanReplace(ctx, "lab-worker-2")
	must(t, err)
	contains(t, plan.Steps[len(plan.Steps)-1].Summary, "pool k8s, 1 permission and firewall (1 rule)")
	contains(t, strings.Join(plan.Warnings, "\n"), "its HA entry (the token lacks Sys.Console on /)", "backup job nightly (the token lacks Sys.Modify on /)")

	grants := operatorGrants(t, 9)
	grants[0].Privileges = append(grants[0].Privileges, "Sys.Console", "Sys.Modify")
	r.env["TOKEN"] = r.Proxmox.AddToken(operatorID, grants...)
	// The run is killed while the node has no VM, and its VMID goes to another.
	killed, kill := context.WithCancel(ctx)
	r.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu", Status: 503, Before: func(proxmoxtest.Request) { kill() }})
	_, _, err = r.try(killed, replacing("lab-worker-2"), nil)
	wantError(t, err, "canceled")
	must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: old.Host, VMID: old.VMID}))
	defer func() { must(t, r.Proxmox.RemoveGuest(old.VMID)) }()
	r.apply(t)

	made := r.vm(t, "lab-worker-2")
	firewall, errFirewall := root.Firewall(ctx, proxmox.VMRef{Host: made.Host, VMID: made.VMID})
	ha, errHA := root.HAResource(ctx, made.VMID)
	jobs, errJobs := root.BackupJobs(ctx)
	acls, errACLs := root.ACLs(ctx)
	must(t, errors.Join(errFirewall, errHA, errJobs, errACLs))
	hasACL := slices.ContainsFunc(acls, func(acl proxmox.ACL) bool { return acl.Path == fmt.Sprint("/vms/", made.VMID) })
	same(t, "what the new VM has", []any{"k8s", "22", "3", true, true},
		[]any{made.Pool, firewall.Rules[0]["dport"], ha["max_restart"], slices.Contains(jobs[0].Included, made.VMID), hasACL})
	_, err = r.kube().Client.CoreV1().ConfigMaps("kube-system").Get(ctx, "kubepve-replace-lab-worker-2", metav1.GetOptions{})
	same(t, "the record is gone", true, apierrors.IsNotFound(err))
}

// The VMs stay under HA, for the destroy at the end.
func rollUnderHA(t *testing.T, r *rig) {
	must(t, r.Proxmox.Call("POST", "/cluster/ha/resources", fmt.Sprint("sid=vm:", r.vm(t, "lab-cp-1").VMID)))
	r.pool("cp").Memory += spec.GiB
	r.apply(t)
	same(t, "boots", []string{"lab-cp-1"}, r.did(talostest.Booted))
	same(t, "pending changes", nil, r.vm(t, "lab-cp-1").Pending)
}

func migrate(t *testing.T, r *rig) {
	guest, target := r.vm(t, "lab-worker-2"), r.vm(t, "lab-worker-1").Host
	wantError(t, r.Proxmox.Call("POST", vmPath(guest)+"/migrate", "online=1&with-local-disks=1&target="+target), "local cdrom image")
	must(t, r.Proxmox.Call("PUT", vmPath(guest)+"/config", "ide0=none,media=cdrom"))
	must(t, r.Proxmox.Call("POST", vmPath(guest)+"/migrate", "online=1&with-local-disks=1&target="+target))
	r.apply(t)
	moved := r.vm(t, "lab-worker-2")
	same(t, "the VM", []any{guest.VMID, target}, []any{moved.VMID, moved.Host})
	same(t, "its zone", target, r.node(t, "lab-worker-2").Labels["topology.kubernetes.io/zone"])
}

func TestAGuestOnAHostThatCannotBeLookedUpStopsNoPlan(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{NoKubernetes: true, Hosts: 4, Proxmox: func(c *proxmoxtest.Config) { c.Hosts[2].NotInDNS = true }}, pair).withSecrets(t)
	must(t, errors.Join(r.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve3", VMID: 300}), r.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve4", VMID: 400})))
	r.Proxmox.SetOnline("pve3", false)
	r.Proxmox.RemoveHost("pve4")
	must(t, r.bootstrap(t.Context()))
	same(t, "hosts", []string{"pve1", "pve2"}, []string{r.vm(t, "lab-cp-1").Host, r.vm(t, "lab-worker-1").Host})
}

func TestAHostThatTheTokenCannotSeeIsCalledThat(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	must(t, r.bootstrap(t.Context()))
	r.env["TOKEN"] = r.Proxmox.AddToken(operatorID, append(operatorGrants(t, 9), proxmoxtest.Grant{Path: "/nodes/pve2"})...)
	warnings := strings.Join(r.plan(t).Warnings, "\n")
	contains(t, warnings, "host pve2 gets no new VM", "lacks Sys.Audit on /nodes/pve2")
	same(t, "called over-full", false, strings.Contains(warnings, "over-full"))
}

func TestRestrictedTagsAreAskedForAndThenSet(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	must(t, r.Proxmox.Call("PUT", "/cluster/options", "user-tag-access=user-allow=list,user-allow-list=other"))
	_, listed, _ := strings.Cut(r.refuses(t, "User Tag Access", "kubepve.lab").Error(), "these tags: ")
	allowed := strings.Join(regexp.MustCompile(`kubepve[\w.-]*`).FindAllString(listed, -1), ";")
	must(t, r.Proxmox.Call("PUT", "/cluster/options", "user-tag-access=user-allow=list,user-allow-list="+allowed))

	// A run that is killed leaves VMs without tags.
	killed, kill := context.WithCancel(t.Context())
	r.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu", After: func(proxmoxtest.Request) { kill() }})
	wantError(t, r.bootstrap(killed), "canceled")
	must(t, r.bootstrap(t.Context()))
	r.checkMadeOnce(t, "lab-cp-1", "lab-worker-1")
	contains(t, r.vm(t, "lab-worker-1").Config["tags"], "kubepve.lab")
}

func TestANodeWithADeviceGoesWhereItsMappingHasOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	r.pool("worker").VM.Options = map[string]string{"hostpci0": "mapping=gpu"}
	_ = r.refuses(t, "lacks Mapping.Use on /mapping/pci/gpu")
	r.env["TOKEN"] = r.Proxmox.AddToken(operatorID, append(operatorGrants(t, 9), proxmoxtest.Grant{Path: "/mapping", Privileges: []string{"Mapping.Use"}})...)
	_ = r.refuses(t, "Proxmox has no pci mapping gpu")
	must(t, r.Proxmox.Call("POST", "/cluster/mapping/pci", "id=gpu&map=node=pve3,path=0000:01:00.0,id=1234:5678"))
	must(t, r.bootstrap(t.Context()))
	same(t, "host", "pve3", r.vm(t, "lab-worker-1").Host)
}

func TestDestroyNeedsNoRightToGrantAndReportsADiskThatIsLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	must(t, r.bootstrap(t.Context()))
	grants := operatorGrants(t, 9)
	for i := range grants {
		grants[i].Privileges = slices.DeleteFunc(grants[i].Privileges, func(p string) bool { return p == "Permissions.Modify" })
	}
	r.env["TOKEN"] = r.Proxmox.AddToken(operatorID, grants...)
	worker := r.vm(t, "lab-worker-1")
	disk, _, _ := strings.Cut(worker.Config["virtio0"], ",")
	r.Proxmox.Inject(proxmoxtest.Fault{Method: "DELETE", Path: vmPath(worker), Before: func(proxmoxtest.Request) {
		if err := r.Proxmox.RemoveVolume(worker.Host, disk); err != nil {
			t.Error(err)
		}
	}})
	_, result := r.carryOut(t, destroying)
	contains(t, strings.Join(result.Warnings, "\n"), "Could not remove disk '"+disk)
	same(t, "VMs", nil, r.vmNames())
}

func TestAHostCreatesOneVMAtATimeAndOneThatItGaveUpIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{NoKubernetes: true, Hosts: 1}, sandbox.FileOptions{ControlPlanes: 1, Workers: 2}).withSecrets(t)
	r.Proxmox.SetTiming(proxmoxtest.Timing{Task: 50 * time.Millisecond})
	must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 300, Config: map[string]string{"lock": "create"}}))
	r.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu", Times: proxmoxtest.Forever, Before: func(proxmoxtest.Request) {
		for _, guest := range r.Proxmox.Guests() {
			if guest.Config["lock"] == "create" && guest.VMID != 300 {
				t.Errorf("VM %d is still being created", guest.VMID)
			}
		}
	}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, result, _ := r.try(ctx, (*cluster.Cluster).Plan, func(e progress.Event) {
		if e.Step == cluster.StepStart {
			cancel()
		}
	})
	same(t, "VMs ever created", 3, creates(r))
	contains(t, strings.Join(result.Warnings, "\n"), "qm unlock 300")
}
