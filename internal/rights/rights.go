// Package rights says which Proxmox privileges the operator's token needs.
package rights

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Grant is a set of privileges at an ACL path and below it.
type Grant struct {
	Path       string
	Privileges []string
	// Why completes "the token needs this to ...".
	Why string
}

// Permissions are a token's effective rights, as package proxmox reads them.
type Permissions interface {
	Missing(at string, privileges ...string) []string
}

// Check says what a token lacks of the grant, if anything.
func (g Grant) Check(tokenID string, held Permissions) error {
	missing := held.Missing(g.Path, g.Privileges...)
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("token %s lacks %s on %s, which it needs to %s", tokenID, strings.Join(missing, ", "), g.Path, g.Why)
}

// CheckSight is like [Grant.Check] for a token that is only to plan. It must see
// what the grant is about, and need not be able to change it.
func (g Grant) CheckSight(tokenID string, held Permissions) error {
	sight := Grant{Path: g.Path, Why: g.Why}
	for _, privilege := range held.Missing(g.Path, g.Privileges...) {
		if audit := strings.Replace(privilege, ".Use", ".Audit", 1); strings.HasSuffix(audit, ".Audit") {
			sight.Privileges = append(sight.Privileges, audit)
		}
	}
	return sight.Check(tokenID, held)
}

// Agents is what asking guest agents takes, for a major version of Proxmox.
func Agents(major int) Grant {
	privilege := "VM.GuestAgent.Audit"
	if major < 9 {
		privilege = "VM.Monitor"
	}
	return Grant{"/vms", []string{privilege}, "ask nodes for their addresses"}
}

// SeeVMs is what finding the VMs of an existing cluster's Nodes takes.
func SeeVMs() Grant { return Grant{"/vms", []string{"VM.Audit"}, "find each Node's VM"} }

// Observe returns what reading a cluster takes, for a major version of Proxmox.
func Observe(major int) []Grant {
	return []Grant{
		{"/", []string{"Sys.Audit"}, "see the hosts' memory and CPUs"},
		{"/vms", []string{"VM.Audit"}, "see every VM, since a hidden node would look like a missing one"},
		Agents(major),
	}
}

// VMs is what creating, changing and removing nodes takes on /vms.
func VMs() Grant {
	return Grant{"/vms", []string{
		"VM.Allocate", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.HWType",
		"VM.Config.Memory", "VM.Config.Network", "VM.Config.Options", "VM.PowerMgmt",
	}, "create, change and remove VMs"}
}

// Remove is what only removing nodes takes.
func Remove(isoStorage string) []Grant {
	return []Grant{
		{"/vms", []string{"VM.Allocate", "VM.Config.Options", "VM.PowerMgmt"}, "stop and remove VMs"},
		{"/storage/" + isoStorage, []string{"Datastore.Allocate"}, "remove ISO images"},
	}
}

// Mapping is what giving a VM a mapped device takes. [Operator] leaves it out.
func Mapping(kind, name string) Grant {
	return Grant{path.Join("/mapping", kind, name), []string{"Mapping.Use"}, "give a VM that device"}
}

// SeePool is what finding a resource pool, and its VMs, takes.
func SeePool(name string) Grant {
	return Grant{"/pool/" + name, []string{"Pool.Audit"}, "see the resource pool"}
}

// ChangePool is what moving a VM into or out of a resource pool takes. [Operator] leaves it out.
func ChangePool(name string) Grant {
	return Grant{"/pool/" + name, []string{"Pool.Allocate"}, "move a VM into or out of the resource pool"}
}

// Startup is what setting a VM's startup option takes. [Operator] leaves it out.
func Startup() Grant {
	return Grant{"/", []string{"Sys.Modify"}, "set the VM option startup"}
}

// Tags is what tags that the datacenter restricts take. [Operator] leaves it out.
func Tags() Grant {
	return Grant{"/", []string{"Sys.Modify"}, "set tags that the datacenter restricts"}
}

// SeeStorage is what listing a storage takes.
func SeeStorage(name string) Grant {
	return Grant{"/storage/" + name, []string{"Datastore.Audit"}, "see the storage"}
}

// Disks is what creating disks on a storage takes.
func Disks(storage string) Grant {
	return Grant{"/storage/" + storage, []string{"Datastore.AllocateSpace"}, "create disks"}
}

// ISOs is what keeping ISO images on a storage takes.
func ISOs(storage string) Grant {
	return Grant{"/storage/" + storage, []string{"Datastore.Allocate", "Datastore.AllocateTemplate"}, "add and remove ISO images"}
}

// Download is what having a host, or with "" any host, fetch an image takes.
func Download(host string) Grant {
	return Grant{path.Join("/nodes", host), []string{"Sys.AccessNetwork"}, "have a host download the Talos image"}
}

// Network is what seeing and using the bridge at an ACL path takes.
func Network(at string) Grant {
	return Grant{at, []string{"SDN.Use"}, "see and use the bridge"}
}

// Tokens is what making the add-ons' roles, users and tokens takes.
func Tokens() []Grant {
	const why = "make the add-ons' tokens"
	return append([]Grant{{"/", []string{"Permissions.Modify"}, why}}, manageUsers(why)...)
}

// SeeTokens is what comparing them with the file takes.
func SeeTokens() Grant { return Grant{"/access", []string{"Sys.Audit"}, "see the add-ons' tokens"} }

// RemoveTokens is what deleting them takes.
func RemoveTokens() []Grant { return manageUsers("delete the add-ons' tokens") }

// RecordVolumes is what writing and deleting the record of a destroyed cluster's volumes takes.
func RecordVolumes() []Grant { return manageUsers("record which claim each kept disk belongs to")[1:] }

func manageUsers(why string) []Grant {
	return []Grant{
		{"/access", []string{"Sys.Audit", "Sys.Modify"}, why},
		{"/access/groups", []string{"User.Modify"}, why},
		{"/access/realm/pve", []string{"Realm.AllocateUser"}, why},
	}
}

// Operator returns all of the above as two ACLs. An ACL replaces what a path
// inherits, so one for each of the paths above would take rights away. /access
// stands apart because Sys.Modify on / would also open the hosts' own settings.
func Operator(major int) []Grant {
	root := Grant{Path: "/", Why: "run VMs, and give the add-ons' tokens their rights"}
	access := Grant{Path: "/access", Why: "make the add-ons' roles, users and tokens"}
	others := []Grant{VMs(), SeeStorage(""), Disks(""), ISOs(""), Download(""), Network(""), {Path: "/pool", Privileges: []string{"Pool.Audit"}}}
	for _, grant := range slices.Concat(Observe(major), others, Tokens()) {
		into := &root
		if strings.HasPrefix(grant.Path, access.Path) {
			into = &access
		}
		into.Privileges = slices.Compact(slices.Sorted(slices.Values(slices.Concat(into.Privileges, grant.Privileges))))
	}
	return []Grant{root, access}
}
