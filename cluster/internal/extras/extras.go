// Package extras carries over to a node's new VM what Proxmox keeps about a VM
// outside its config, and drops when the VM is deleted.
package extras

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
)

// Extras is what a node's next VM gets from its last. It is stored as JSON.
type Extras struct {
	Pool string `json:"pool,omitempty"`
	// ACLs have no path, which is the VM's.
	ACLs     []proxmox.ACL    `json:"acls,omitempty"`
	Firewall proxmox.Firewall `json:"firewall,omitzero"`
	// HA is nil unless the VM is under high availability.
	HA         proxmox.Properties `json:"ha,omitempty"`
	BackupJobs []string           `json:"backupJobs,omitempty"`
	// Lost describes what cannot be carried over, and why.
	Lost []string `json:"-"`
}

// Kept describes what is carried over.
func (e Extras) Kept() (kept []string) {
	add := func(is bool, what string) {
		if is {
			kept = append(kept, what)
		}
	}
	add(e.Pool != "", "pool "+e.Pool)
	add(len(e.ACLs) > 0, words.Count(len(e.ACLs), "permission"))
	add(!e.Firewall.IsZero(), "firewall ("+words.Count(len(e.Firewall.Rules), "rule")+")")
	add(e.HA != nil, "HA entry")
	for _, job := range e.BackupJobs {
		add(true, "entry in backup job "+job)
	}
	return kept
}

// reader gathers the Extras of one VM.
type reader struct {
	Extras
	pve  *proxmox.Client
	held proxmox.Permissions
	vmid int
}

func (r *reader) lose(format string, args ...any) {
	r.Lost = append(r.Lost, fmt.Sprintf(format, args...))
}

// may reports whether the token can carry something over, and otherwise notes it as lost.
func (r *reader) may(what, privilege, at string) bool {
	has := r.held.Has(at, privilege)
	if !has {
		r.lose("%s (the token lacks %s on %s)", what, privilege, at)
	}
	return has
}

// Read sorts what a VM has into what a token with the permissions can carry over, and the rest.
func Read(ctx context.Context, pve *proxmox.Client, version proxmox.Version, held proxmox.Permissions, guest proxmox.Guest) (_ Extras, err error) {
	r := &reader{Extras: Extras{Pool: guest.Pool}, pve: pve, held: held, vmid: guest.VMID}
	if r.Firewall, err = pve.Firewall(ctx, guest.Ref()); err != nil {
		return Extras{}, err
	}
	if err := errors.Join(r.readAccess(ctx), r.readHA(ctx, version), r.readJobs(ctx)); err != nil {
		return Extras{}, err
	}
	return r.Extras, nil
}

func vmPath(vmid int) string { return "/vms/" + strconv.Itoa(vmid) }

func (r *reader) readAccess(ctx context.Context) error {
	acls, err := r.pve.ACLs(ctx)
	acls = lists.Filter(acls, func(acl proxmox.ACL) bool { return acl.Path == vmPath(r.vmid) })
	for _, acl := range acls {
		if acl.Path = ""; r.may(fmt.Sprintf("the role %s of %s", acl.Role, acl.Subject), "Permissions.Modify", "/vms") {
			r.ACLs = append(r.ACLs, acl)
		}
	}
	// Proxmox lists a token's rights on a VM only if that has an ACL or is in a pool.
	if _, listed := r.held[vmPath(r.vmid)]; listed && r.Pool == "" && !r.held.Everywhere("/pool", "Pool.Audit") {
		r.lose("its pool, if it is in one (the token lacks Pool.Audit on /pool)")
	}
	return err
}

func (r *reader) readHA(ctx context.Context, version proxmox.Version) error {
	entry, err := r.pve.HAResource(ctx, r.vmid)
	if entry == nil {
		return err
	}
	// A removal that was cut short has asked for "stopped".
	if entry["state"] != "ignored" {
		entry["state"] = "started"
	}
	if r.may("its HA entry", "Sys.Console", "/") {
		r.HA = entry
	}
	if version.Major < 9 {
		return nil
	}
	rules, err := r.pve.HARules(ctx, r.vmid)
	for _, rule := range rules {
		r.lose("its place in HA rule %s", rule)
	}
	return err
}

func (r *reader) readJobs(ctx context.Context) error {
	backups, errBackups := r.pve.BackupJobs(ctx)
	for _, job := range backups {
		switch {
		case slices.Equal(job.Included, []int{r.vmid}):
			r.lose("backup job %s, which Proxmox deletes with its only VM", job.ID)
		case slices.Contains(slices.Concat(job.Included, job.Excluded), r.vmid) && r.may("its entry in backup job "+job.ID, "Sys.Modify", "/"):
			r.BackupJobs = append(r.BackupJobs, job.ID)
		}
	}
	replications, err := r.pve.ReplicationJobs(ctx, r.vmid)
	for _, job := range replications {
		r.lose("replication job %s", job)
	}
	return errors.Join(errBackups, err)
}

// Give gives a VM all but the pool, which it gets as it is created, and the HA entry,
// which would start it. It is safe to repeat.
func (e Extras) Give(ctx context.Context, pve *proxmox.Client, ref proxmox.VMRef) error {
	var errs []error
	if !e.Firewall.IsZero() {
		errs = append(errs, pve.CopyFirewall(ctx, ref, e.Firewall))
	}
	for _, acl := range e.ACLs {
		acl.Path = vmPath(ref.VMID)
		errs = append(errs, pve.Grant(ctx, acl))
	}
	for _, job := range e.BackupJobs {
		errs = append(errs, pve.AddToBackupJob(ctx, job, ref.VMID))
	}
	return errors.Join(errs...)
}
