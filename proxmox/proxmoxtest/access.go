package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
)

func (s *Simulator) getPermissions(c *call) (any, error) {
	subject := cmp.Or(c.params["userid"], c.token)
	if subject != c.token {
		if err := c.need("/access", "Sys.Audit"); err != nil {
			return nil, err
		}
	}
	paths := []string{"/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"}
	for place := range s.access.acls {
		paths = append(paths, place.path)
	}
	for _, g := range s.guests {
		if g.pool != "" {
			paths = append(paths, vmPath(g.vmid))
		}
	}
	asked := c.params["path"]
	if asked != "" {
		paths = []string{asked}
	}
	reply := object{}
	for _, at := range paths {
		held := object{}
		for privilege, propagates := range s.privileges(subject, at) {
			held[privilege] = flag(propagates)
		}
		if len(held) > 0 || asked != "" {
			reply[at] = held
		}
	}
	return reply, nil
}

func (s *Simulator) listACLs(c *call) (any, error) {
	rows := []object{}
	for place, roles := range s.access.acls {
		if !c.may("/access", "Sys.Audit") && !c.may(place.path, "Permissions.Modify") {
			continue
		}
		kind := "user"
		if userOf(place.subject) != place.subject {
			kind = "token"
		}
		for role, propagates := range roles {
			rows = append(rows, object{"path": place.path, "type": kind, "ugid": place.subject, "roleid": role, "propagate": flag(propagates)})
		}
	}
	return rows, nil
}

func (s *Simulator) putACL(c *call) (any, error) {
	a, at := s.access, path.Clean("/"+c.params["path"])
	if err := c.need(at, "Permissions.Modify"); err != nil {
		return nil, err
	}
	roles, users, tokens := splitList(c.params["roles"]), splitList(c.params["users"]), splitList(c.params["tokens"])
	if len(users)+len(tokens) == 0 {
		return nil, badParam("users", "either 'users', 'groups' or 'tokens' is required.")
	}
	for _, role := range roles {
		if _, ok := a.roles[role]; !ok {
			return nil, fmt.Errorf("ACL update failed: role '%s' does not exist", role)
		}
	}
	for _, id := range users {
		if a.users[id] == nil {
			return nil, fmt.Errorf("ACL update failed: user '%s' does not exist", id)
		}
	}
	for _, id := range tokens {
		if a.tokens[id] == nil {
			return nil, fmt.Errorf("ACL update failed: %w", noSuchToken(id))
		}
	}
	for _, subject := range slices.Concat(users, tokens) {
		for _, role := range roles {
			if c.isSet("delete") {
				delete(a.acls[aclPlace{at, subject}], role)
			} else {
				a.grant(at, subject, role, c.params["propagate"] != "0")
			}
		}
	}
	return nil, nil
}

func (s *Simulator) listRoles(*call) (any, error) {
	rows := []object{}
	for role, privileges := range s.access.roles {
		rows = append(rows, object{"roleid": role, "privs": strings.Join(privileges, ","), "special": flag(isBuiltIn(role))})
	}
	return rows, nil
}

func (s *Simulator) createRole(c *call) (any, error) {
	role := c.params["roleid"]
	if strings.HasPrefix(strings.ToUpper(role), "PVE") {
		return nil, badParam("roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
	}
	if _, exists := s.access.roles[role]; exists {
		return nil, fmt.Errorf("create role failed: role '%s' already exists", role)
	}
	return nil, s.access.setRole("create", role, splitList(c.params["privs"]))
}

func (s *Simulator) updateRole(c *call) (any, error) {
	role, privileges := c.http.PathValue("roleid"), splitList(c.params["privs"])
	if err := s.access.checkCustomRole("update", role); err != nil {
		return nil, err
	}
	if c.isSet("append") {
		privileges = append(privileges, s.access.roles[role]...)
	}
	return nil, s.access.setRole("update", role, privileges)
}

func (s *Simulator) deleteRole(c *call) (any, error) {
	role := c.http.PathValue("roleid")
	if err := s.access.checkCustomRole("delete", role); err != nil {
		return nil, err
	}
	delete(s.access.roles, role)
	for _, roles := range s.access.acls {
		delete(roles, role)
	}
	return nil, nil
}

func (a *access) checkCustomRole(verb, role string) error {
	if isBuiltIn(role) {
		return fmt.Errorf("auto-generated role '%s' cannot be %sd", role, verb)
	}
	if _, exists := a.roles[role]; !exists {
		return fmt.Errorf("%s role failed: role '%s' does not exist", verb, role)
	}
	return nil
}

func (a *access) setRole(verb, role string, privileges []string) error {
	for _, privilege := range privileges {
		if !slices.Contains(a.roles["Administrator"], privilege) {
			return fmt.Errorf("%s role failed: invalid privilege '%s'", verb, privilege)
		}
	}
	a.roles[role] = slices.Compact(slices.Sorted(slices.Values(privileges)))
	return nil
}

func allowUsers(c *call) error {
	_, realm, _ := strings.Cut(cmp.Or(c.http.PathValue("userid"), c.params["userid"]), "@")
	return cmp.Or(c.need("/access/realm/"+realm, "Realm.AllocateUser"), c.need("/access/groups", "User.Modify"))
}

// allowTokens does not let a token pass as its own user, and gives no reason.
func allowTokens(c *call) error {
	if c.sim.access.users[c.http.PathValue("userid")] == nil || !c.may("/access/groups", "User.Modify") {
		return errForbidden
	}
	return nil
}

func (u *user) row() object {
	row := object{"enable": flag(!u.disabled), "expire": u.expires}
	setIf(row, "comment", u.comment)
	return row
}

func (t *token) row() object {
	row := object{"privsep": flag(t.separated), "expire": t.expires}
	setIf(row, "comment", t.comment)
	return row
}

func (s *Simulator) listUsers(c *call) (any, error) {
	rows := []object{}
	for id, u := range s.access.users {
		if c.may("/access/groups", "User.Modify", "Sys.Audit") {
			rows = append(rows, with(u.row(), "userid", id))
		}
	}
	return rows, nil
}

func (s *Simulator) createUser(c *call) (any, error) {
	id := c.params["userid"]
	if s.access.users[id] != nil {
		return nil, fmt.Errorf("create user failed: user '%s' already exists", id)
	}
	s.access.users[id] = &user{comment: c.params["comment"], disabled: c.params["enable"] == "0", expires: int64(c.number("expire", 0))}
	return nil, nil
}

func (s *Simulator) userInPath(c *call) (string, error) {
	id := c.http.PathValue("userid")
	if s.access.users[id] == nil {
		return "", fmt.Errorf("no such user ('%s')", id)
	}
	return id, nil
}

func (s *Simulator) getUser(c *call) (any, error) {
	id, err := s.userInPath(c)
	if err = cmp.Or(err, c.need("/access/groups", "User.Modify", "Sys.Audit")); err != nil {
		return nil, err
	}
	row := s.access.users[id].row()
	if tokens := s.access.tokensOf(id); len(tokens) > 0 {
		row["tokens"] = tokens
	}
	return row, nil
}

func (s *Simulator) deleteUser(c *call) (any, error) {
	id, err := s.userInPath(c)
	if err != nil {
		return nil, err
	}
	delete(s.access.users, id)
	maps.DeleteFunc(s.access.tokens, func(tokenID string, _ *token) bool { return userOf(tokenID) == id })
	s.access.dropACLs(func(place aclPlace) bool { return userOf(place.subject) == id })
	return nil, nil
}

func (a *access) tokensOf(userID string) map[string]object {
	rows := map[string]object{}
	for id, t := range a.tokens {
		if name, ok := strings.CutPrefix(id, userID+"!"); ok {
			rows[name] = t.row()
		}
	}
	return rows
}

func (s *Simulator) listTokens(c *call) (any, error) {
	rows := []object{}
	for name, row := range s.access.tokensOf(c.http.PathValue("userid")) {
		rows = append(rows, with(row, "tokenid", name))
	}
	return rows, nil
}

var tokenName = regexp.MustCompile(`^[A-Za-z][\w.-]+$`)

func (s *Simulator) createToken(c *call) (any, error) {
	owner, name := c.http.PathValue("userid"), c.http.PathValue("tokenid")
	id := owner + "!" + name
	if !tokenName.MatchString(name) {
		return nil, badParam("tokenid", "value does not match the regex pattern")
	}
	if s.access.tokens[id] != nil {
		return nil, badParam("tokenid", "Token already exists.")
	}
	t := &token{
		secret: uuid.NewString(), comment: c.params["comment"], separated: c.params["privsep"] != "0",
		expires: int64(c.number("expire", int(s.access.users[owner].expires))),
	}
	s.access.tokens[id] = t
	return object{"full-tokenid": id, "value": t.secret, "info": t.row()}, nil
}

func (s *Simulator) deleteToken(c *call) (any, error) {
	id := c.http.PathValue("userid") + "!" + c.http.PathValue("tokenid")
	if s.access.tokens[id] == nil {
		return nil, noSuchToken(id)
	}
	delete(s.access.tokens, id)
	s.access.dropACLs(func(place aclPlace) bool { return place.subject == id })
	return nil, nil
}

func noSuchToken(id string) error {
	owner, name, _ := strings.Cut(id, "!")
	return fmt.Errorf("no such token '%s' for user '%s'", name, owner)
}

func with(row object, key string, value any) object {
	row[key] = value
	return row
}

// setIf leaves an empty value out, as Proxmox does.
func setIf[T comparable](row object, key string, value T) {
	if value != *new(T) {
		row[key] = value
	}
}
