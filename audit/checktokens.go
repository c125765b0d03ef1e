package audit

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/pvetoken"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
)

// distinctAccounts leaves the operator out when it is borrowing the driver's token.
func (e *examination) distinctAccounts() []*account {
	accounts := e.setup.accounts
	if e.driver.value != nil && len(e.driver.value.Config.Clusters) > 1 {
		e.blind(errors.New("the driver has tokens for other regions too"))
	}
	if accounts[0].id == accounts[1].id {
		accounts = accounts[1:]
	}
	return slices.DeleteFunc(slices.Clone(accounts), func(a *account) bool { return e.blind(a.unknown) })
}

func checkPrivileges(e *examination) {
	if e.blind(e.setup.version.err) {
		return
	}
	for _, a := range e.distinctAccounts() {
		f := Finding{Severity: Error, Subject: subjectOf(a.role)}
		expired := !a.expires.value.IsZero() && a.expires.value.Before(e.now)
		if !expired && (errors.Is(a.rights.err, proxmox.ErrUnauthorized) || errors.Is(a.rights.err, proxmox.ErrNotFound)) {
			user, name := pvetoken.SplitID(a.id)
			f.Summary = fmt.Sprintf("Proxmox refuses the token of %s", a.role)
			f.Evidence = []string{a.id + ": " + a.rights.err.Error(), "put a new token in its Secret and restart it; for a cluster from a file, apply does that"}
			f.Mend = hostCommand("pveum", "user", "token", "add", user, name+"-new", "--privsep", 0)
			e.found(f)
			continue
		}
		if e.blind(a.untried); a.rights.err != nil {
			e.blind(fmt.Errorf("the rights of %s: %w", a.role, a.rights.err))
			continue
		}
		missing := map[string][]string{}
		for _, need := range e.needs(a) {
			if lacking := a.rights.value.Missing(need.Path, need.Privileges...); len(lacking) > 0 {
				missing[need.Path] = append(missing[need.Path], lacking...)
				f.Evidence = append(f.Evidence, fmt.Sprintf("%s lacks %s on %s, to %s", a.id, strings.Join(lacking, ", "), need.Path, need.Why))
			}
		}
		if len(missing) > 0 {
			if a.role == roleOperator {
				f.Severity = Warning
			}
			f.Summary = fmt.Sprintf("the token of %s lacks privileges that Proxmox %d asks of it", a.role, e.setup.version.value.Major)
			f.Mend = a.grantCommand(missing)
			e.found(f)
		}
	}
}

// needs returns what an account must be able to do, at the paths where it does it.
func (e *examination) needs(a *account) []rights.Grant {
	major := e.setup.version.value.Major
	storages := slices.Sorted(maps.Keys(e.namedStorages()))
	var needs []rights.Grant
	// spread asks for each privilege where Proxmox checks it.
	spread := func(privileges []string, why string) {
		with := func(prefix string) []string {
			return slices.DeleteFunc(slices.Clone(privileges), func(p string) bool { return !strings.HasPrefix(p, prefix) })
		}
		needs = append(needs, rights.Grant{Path: "/", Privileges: with("Sys."), Why: why})
		for _, storage := range storages {
			needs = append(needs, rights.Grant{Path: "/storage/" + storage, Privileges: with("Datastore."), Why: why})
		}
		needs = append(needs, e.onNodeVMs(a, rights.Grant{Privileges: with("VM."), Why: why})...)
	}
	switch a.role {
	case roleDriver:
		spread(csi.Privileges(major, e.replicates()), "make, attach and delete volumes")
	case roleCloudController:
		spread(rights.CloudController(major), "tell whether a node's VM exists")
	default:
		spread([]string{"Datastore.Audit", "VM.Audit"}, "follow volumes to their disks")
		needs = append(needs, e.applyNeeds(a, major)...)
	}
	return needs
}

// onNodeVMs asks for a grant on each node's VM, or once on /vms if all lack it.
func (e *examination) onNodeVMs(a *account, grant rights.Grant) []rights.Grant {
	var grants []rights.Grant
	nodes := e.located()
	for _, n := range nodes {
		if grant.Path = vmPath(n.vm.Ref.VMID); len(a.rights.value.Missing(grant.Path, grant.Privileges...)) > 0 {
			grants = append(grants, grant)
		}
	}
	if grant.Path = "/vms"; len(grants) == len(nodes) && len(a.rights.value.Missing(grant.Path, grant.Privileges...)) > 0 {
		return []rights.Grant{grant}
	}
	return grants
}

// applyNeeds returns what keeping up a cluster from a file takes. A token that may
// change nothing about VMs but their disks is taken to be for watching only.
func (e *examination) applyNeeds(a *account, major int) []rights.Grant {
	changing := slices.DeleteFunc(rights.VMs().Privileges, func(p string) bool { return p == "VM.Config.Disk" })
	if len(a.rights.value.Missing("/vms", changing...)) == len(changing) {
		return nil
	}
	byPlace := map[string]rights.Grant{}
	for _, n := range e.nodes {
		if n.vm == nil || !slices.ContainsFunc(n.vm.Tags, isOurs) {
			continue
		}
		grants := append(rights.Observe(major), rights.VMs())
		for _, disk := range n.vm.Disks {
			if disk.CDROM && isOurs(path.Base(disk.Volume.Name())) {
				grants = append(grants, rights.ISOs(disk.Storage))
			} else if !disk.CDROM && disk.Volume.Owner() == n.vm.Ref.VMID {
				grants = append(grants, rights.Disks(disk.Storage))
			}
		}
		for _, grant := range grants {
			byPlace[grant.Path+" "+grant.Why] = grant
		}
	}
	var needs []rights.Grant
	for _, key := range slices.Sorted(maps.Keys(byPlace)) {
		needs = append(needs, byPlace[key])
	}
	return needs
}

// isOurs recognises the tags and the ISO images that applying a cluster file leaves.
func isOurs(name string) bool {
	return strings.HasPrefix(name, "kubepve.") || strings.HasPrefix(name, "kubepve-")
}

func (s *survey) replicates() bool {
	for _, class := range s.classes {
		if on := class.Parameters["replicate"]; on == "true" || on == "1" {
			return true
		}
	}
	return false
}

// grantCommand gives all that the account should have at each path, since an ACL
// there replaces what the path inherits.
func (a *account) grantCommand(missing map[string][]string) string {
	var commands []string
	for _, at := range slices.Sorted(maps.Keys(missing)) {
		privileges := missing[at]
		for _, listed := range a.rights.value {
			privileges = append(privileges, slices.DeleteFunc(slices.Collect(maps.Keys(listed)), func(p string) bool { return !a.rights.value.Has(at, p) })...)
		}
		slices.Sort(privileges)
		role := strings.TrimSuffix(strings.NewReplacer("@", "-", "!", "-", "/", "-").Replace("for-"+a.id+at), "-")
		grant := []any{"pveum", "acl", "modify", at, "--roles", role}
		if a.separated {
			grant = append(grant, "--tokens", a.id)
		} else {
			grant = append(grant, "--users", a.user())
		}
		commands = append(commands, hostCommand("pveum", "role", "add", role, "--privs", strings.Join(slices.Compact(privileges), ",")), hostCommand(grant...))
	}
	return strings.Join(commands, " && ")
}

func checkExpiry(e *examination) {
	seen := map[string]bool{}
	for _, a := range e.distinctAccounts() {
		left := a.expires.value.Sub(e.now)
		if e.blind(a.expires.err) || a.expires.value.IsZero() || left > e.options.TokenNotice || seen[a.id] {
			continue
		}
		seen[a.id] = true
		user, name := pvetoken.SplitID(a.id)
		inAYear := e.now.AddDate(1, 0, 0).Truncate(24 * time.Hour).Unix()
		f := Finding{
			Severity: Warning, Subject: a.id, Summary: fmt.Sprintf("the token of %s expires in %s", a.role, duration.HumanDuration(left)),
			Evidence: []string{"it is valid until " + a.expires.value.UTC().Format(time.RFC3339)},
			Mend:     hostCommand("pveum", "user", "token", "modify", user, name, "--expire", inAYear),
		}
		if a.byUser {
			f.Evidence, f.Mend = append(f.Evidence, "that is when its user expires"), hostCommand("pveum", "user", "modify", user, "--expire", inAYear)
		}
		if left < 0 {
			f.Severity, f.Summary = Error, fmt.Sprintf("the token of %s has expired", a.role)
		}
		e.found(f)
	}
}
