package proxmoxtest

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	rootUser    = "root@pam"
	rootTokenID = rootUser + "!test"
)

func privilegesOf(version int) []string {
	names := `Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit Group.Allocate
		Mapping.Audit Mapping.Modify Mapping.Use Permissions.Modify Pool.Allocate Pool.Audit Realm.Allocate
		Realm.AllocateUser SDN.Allocate SDN.Audit SDN.Use Sys.AccessNetwork Sys.Audit Sys.Console Sys.Incoming
		Sys.Modify Sys.PowerMgmt Sys.Syslog User.Modify VM.Allocate VM.Audit VM.Backup VM.Clone VM.Config.CDROM
		VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network
		VM.Config.Options VM.Console VM.Migrate VM.PowerMgmt VM.Snapshot VM.Snapshot.Rollback `
	if version == 8 {
		return strings.Fields(names + "VM.Monitor")
	}
	return strings.Fields(names + `VM.GuestAgent.Audit VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt
		VM.GuestAgent.FileWrite VM.GuestAgent.Unrestricted VM.Replicate`)
}

// access is Proxmox's user.cfg.
type access struct {
	roles  map[string][]string
	users  map[string]*user
	tokens map[string]*token
	// acls holds, by place and role, whether the role propagates.
	acls map[aclPlace]map[string]bool
}

type aclPlace struct{ path, subject string }

type user struct {
	comment  string
	disabled bool
	expires  int64
}

type token struct {
	secret    string
	comment   string
	expires   int64
	separated bool
}

func newAccess(version int) *access {
	all := privilegesOf(version)
	return &access{
		roles: map[string][]string{
			"Administrator": all,
			"NoAccess":      nil,
			"PVEAuditor":    slices.DeleteFunc(slices.Clone(all), func(p string) bool { return !strings.HasSuffix(p, ".Audit") }),
		},
		users:  map[string]*user{rootUser: {}},
		tokens: map[string]*token{rootTokenID: {secret: uuid.NewString()}},
		acls:   map[aclPlace]map[string]bool{},
	}
}

func isBuiltIn(role string) bool {
	return role == "Administrator" || role == "NoAccess" || role == "PVEAuditor"
}

func userOf(subject string) string {
	id, _, _ := strings.Cut(subject, "!")
	return id
}

func (a *access) authenticate(id, secret string) error {
	if id == "" {
		return &refusal{status: http.StatusUnauthorized, message: "No ticket"}
	}
	expired := func(at int64) bool { return at != 0 && at < time.Now().Unix() }
	t, u := a.tokens[id], a.users[userOf(id)]
	if t == nil || u == nil || t.secret != secret || u.disabled || expired(t.expires) || expired(u.expires) {
		return &refusal{status: http.StatusUnauthorized, message: "Authentication failed!"}
	}
	return nil
}

func (a *access) grant(at, subject, role string, propagate bool) {
	place := aclPlace{path.Clean("/" + at), subject}
	if a.acls[place] == nil {
		a.acls[place] = map[string]bool{}
	}
	a.acls[place][role] = propagate
}

func (a *access) dropACLs(match func(aclPlace) bool) {
	maps.DeleteFunc(a.acls, func(place aclPlace, _ map[string]bool) bool { return match(place) })
}

// rolesAt returns the roles of the deepest ACL that reaches a path.
func (a *access) rolesAt(subject, at string) map[string]bool {
	for level := at; ; level = path.Dir(level) {
		roles := map[string]bool{}
		for role, propagates := range a.acls[aclPlace{level, subject}] {
			if propagates || level == at {
				roles[role] = propagates
			}
		}
		if len(roles) > 0 || level == "/" {
			return roles
		}
	}
}

// privileges returns what a user or token may do at a path, and for each
// privilege whether it propagates.
func (s *Simulator) privileges(subject, at string) map[string]bool {
	a, at := s.access, path.Clean("/"+at)
	t := a.tokens[subject]
	if t != nil && !t.separated {
		return s.privileges(userOf(subject), at)
	}
	roles := map[string]bool{"Administrator": true}
	if subject != rootUser {
		roles = a.rolesAt(subject, at)
	}
	if g := s.guests[atoi(strings.TrimPrefix(at, "/vms/"), 0)]; g != nil && g.pool != "" {
		for role := range a.rolesAt(subject, "/pool/"+g.pool) {
			if _, has := roles[role]; !has {
				roles[role] = false
			}
		}
	}
	privileges := map[string]bool{}
	if _, barred := roles["NoAccess"]; barred {
		return privileges
	}
	for role, propagates := range roles {
		for _, privilege := range a.roles[role] {
			privileges[privilege] = privileges[privilege] || propagates
		}
	}
	if t != nil {
		owner := s.privileges(userOf(subject), at)
		for privilege := range privileges {
			propagates, has := owner[privilege]
			if privileges[privilege] = privileges[privilege] && propagates; !has {
				delete(privileges, privilege)
			}
		}
	}
	return privileges
}

// may reports whether the caller has one of the privileges at a path.
func (c *call) may(at string, privileges ...string) bool {
	if t := c.sim.access.tokens[c.token]; t != nil && !t.separated && userOf(c.token) == rootUser {
		return true
	}
	held := c.sim.privileges(c.token, at)
	return slices.ContainsFunc(privileges, func(p string) bool { _, has := held[p]; return has })
}

func (c *call) need(at string, privileges ...string) error {
	if c.may(at, privileges...) {
		return nil
	}
	return &refusal{status: http.StatusForbidden, message: fmt.Sprintf("Permission check failed (%s, %s)", at, strings.Join(privileges, "|"))}
}

// needOnVM also accepts a privilege on the pool that a new VM is to join.
func (c *call) needOnVM(privileges ...string) error {
	if pool := c.params["pool"]; pool != "" && c.may("/pool/"+pool, privileges...) {
		return nil
	}
	return c.need(vmPath(c.vmid), privileges...)
}

// errForbidden is what Proxmox says when each of several checks has failed.
var errForbidden = &refusal{status: http.StatusForbidden, message: "Permission check failed"}

func vmPath(vmid int) string { return "/vms/" + strconv.Itoa(vmid) }

// Grant is a set of privileges at an ACL path and below it. As in Proxmox it
// replaces what the path would inherit, so an empty one takes all rights away.
type Grant struct {
	Path       string
	Privileges []string
}

// RootToken returns, as ID=secret, a token of root@pam that has every privilege.
func (s *Simulator) RootToken() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return rootTokenID + "=" + s.access.tokens[rootTokenID].secret
}

// AddToken makes a privilege-separated token, user@realm!name, with exactly the
// grants, and returns it as ID=secret. A new user is made an administrator. A
// token that exists keeps its secret and has its grants replaced. Privileges
// that this version of Proxmox does not know are ignored.
func (s *Simulator) AddToken(id string, grants ...Grant) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.access
	if a.users[userOf(id)] == nil {
		a.users[userOf(id)] = &user{}
		a.grant("/", userOf(id), "Administrator", true)
	}
	if a.tokens[id] == nil {
		a.tokens[id] = &token{secret: uuid.NewString()}
	}
	a.tokens[id].separated = true
	a.dropACLs(func(place aclPlace) bool { return place.subject == id })
	for _, g := range grants {
		role := "Granted-" + uuid.NewString()[:8]
		a.roles[role] = slices.DeleteFunc(slices.Clone(g.Privileges), func(p string) bool { return !slices.Contains(a.roles["Administrator"], p) })
		a.grant(g.Path, id, role, true)
	}
	return id + "=" + a.tokens[id].secret
}

// ExpireToken sets when a token expires. It panics if there is no such token.
func (s *Simulator) ExpireToken(id string, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.access.tokens[id]
	if t == nil {
		panic("proxmoxtest: no token " + id)
	}
	t.expires = at.Unix()
}

// Tokens returns the sorted IDs of all tokens but [Simulator.RootToken].
func (s *Simulator) Tokens() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(sortedKeys(s.access.tokens), func(id string) bool { return id == rootTokenID })
}
