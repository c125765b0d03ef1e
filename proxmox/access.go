package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/pvetoken"
)

// Role is a named set of privileges.
type Role struct {
	Name       string
	Privileges []string
}

// Roles lists the roles by name, each with its privileges sorted.
func (c *Client) Roles(ctx context.Context) ([]Role, error) {
	type row struct{ RoleID, Privs text }
	rows, err := get[[]row](ctx, c, "/access/roles", nil)
	if err != nil {
		return nil, describe(err, "list the Proxmox roles")
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.RoleID, b.RoleID) })
	return convert(rows, func(r row) Role { return Role{Name: string(r.RoleID), Privileges: sortedList(string(r.Privs))} }), nil
}

// PutRole creates a role, or replaces the privileges of the one with that name.
func (c *Client) PutRole(ctx context.Context, role Role) error {
	privileges := strings.Join(role.Privileges, ",")
	err := c.do(ctx, request{
		method: http.MethodPost, path: "/access/roles", params: params{"roleid": role.Name, "privs": privileges}, repeatable: true,
	}, nil)
	if errors.Is(err, ErrExists) {
		err = c.do(ctx, request{
			method: http.MethodPut, path: route("access", "roles", role.Name), params: params{"privs": privileges}, repeatable: true,
		}, nil)
	}
	return describe(err, "save role %s", role.Name)
}

// DeleteRole deletes a role.
func (c *Client) DeleteRole(ctx context.Context, name string) error {
	return describe(c.do(ctx, request{method: http.MethodDelete, path: route("access", "roles", name)}, nil), "delete role %s", name)
}

// User is an account. One made here has no password, and serves to own tokens.
type User struct {
	// ID is name@realm.
	ID       string
	Comment  string
	Disabled bool
	// Expires is zero for never.
	Expires time.Time
}

// Users lists the users by ID. Without Sys.Audit or User.Modify on
// /access/groups, Proxmox leaves others out.
func (c *Client) Users(ctx context.Context) ([]User, error) {
	type row struct {
		UserID, Comment text
		Enable, Expire  number
	}
	rows, err := get[[]row](ctx, c, "/access/users", nil)
	if err != nil {
		return nil, describe(err, "list the Proxmox users")
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.UserID, b.UserID) })
	return convert(rows, func(r row) User {
		return User{ID: string(r.UserID), Comment: string(r.Comment), Disabled: r.Enable == 0, Expires: r.Expire.time()}
	}), nil
}

// CreateUser creates a user, or fails with [ErrExists].
func (c *Client) CreateUser(ctx context.Context, user User) error {
	p := params{"userid": user.ID, "enable": formatBool(!user.Disabled), "expire": formatTime(user.Expires)}
	p.set("comment", user.Comment)
	return describe(c.do(ctx, request{method: http.MethodPost, path: "/access/users", params: p}, nil), "create user %s", user.ID)
}

// DeleteUser deletes a user with its tokens and ACLs.
func (c *Client) DeleteUser(ctx context.Context, id string) error {
	return describe(c.do(ctx, request{method: http.MethodDelete, path: route("access", "users", id)}, nil), "delete user %s", id)
}

// ACL gives a role to someone at a path.
type ACL struct {
	Path string `json:"path,omitempty"`
	Role string `json:"role"`
	// Subject is the ID of a user, a token or a group.
	Subject string `json:"subject"`
	// NoPropagate keeps the paths below from inheriting the role.
	NoPropagate bool `json:"noPropagate,omitempty"`
}

// ACLs lists the ACLs that the token may audit or change.
func (c *Client) ACLs(ctx context.Context) ([]ACL, error) {
	type row struct {
		Path, RoleID, UGID text
		Propagate          number
	}
	rows, err := get[[]row](ctx, c, "/access/acl", nil)
	if err != nil {
		return nil, describe(err, "list the Proxmox ACLs")
	}
	slices.SortFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.UGID, b.UGID), cmp.Compare(a.RoleID, b.RoleID))
	})
	return convert(rows, func(r row) ACL {
		return ACL{Path: string(r.Path), Role: string(r.RoleID), Subject: string(r.UGID), NoPropagate: r.Propagate == 0}
	}), nil
}

// Grant adds an ACL, unless it is there already.
func (c *Client) Grant(ctx context.Context, acl ACL) error {
	return describe(c.putACL(ctx, acl, "propagate", !acl.NoPropagate), "grant %s on %s to %s", acl.Role, acl.Path, acl.Subject)
}

// Revoke removes an ACL, if it is there.
func (c *Client) Revoke(ctx context.Context, acl ACL) error {
	return describe(c.putACL(ctx, acl, "delete", true), "revoke %s on %s from %s", acl.Role, acl.Path, acl.Subject)
}

func (c *Client) putACL(ctx context.Context, acl ACL, flag string, value bool) error {
	kind := "groups"
	if _, name := pvetoken.SplitID(acl.Subject); name != "" {
		kind = "tokens"
	} else if strings.Contains(acl.Subject, "@") {
		kind = "users"
	}
	p := params{"path": acl.Path, "roles": acl.Role, kind: acl.Subject, flag: formatBool(value)}
	return c.do(ctx, request{method: http.MethodPut, path: "/access/acl", params: p, repeatable: true}, nil)
}

// TokenInfo is what Proxmox tells about a token after it is made.
type TokenInfo struct {
	// ID is user@realm!name.
	ID      string
	Comment string
	// Expires is zero for never.
	Expires time.Time
	// PrivilegeSeparated limits the token to the rights that both it and its user
	// are granted. Otherwise it has its user's.
	PrivilegeSeparated bool
}

// Tokens lists a user's tokens by ID. It needs Sys.Audit or User.Modify on
// /access/groups, even for the client's own user.
func (c *Client) Tokens(ctx context.Context, user string) ([]TokenInfo, error) {
	// The endpoint for tokens alone needs more, and calls a missing user forbidden.
	reply, err := get[struct {
		Tokens map[string]struct {
			Comment         text
			Expire, PrivSep number
		}
	}](ctx, c, route("access", "users", user), nil)
	if err != nil {
		return nil, describe(err, "list the tokens of %s", user)
	}
	return convert(slices.Sorted(maps.Keys(reply.Tokens)), func(name string) TokenInfo {
		t := reply.Tokens[name]
		return TokenInfo{ID: user + "!" + name, Comment: string(t.Comment), Expires: t.Expire.time(), PrivilegeSeparated: t.PrivSep != 0}
	}), nil
}

// CreateToken creates a token, or fails with [ErrExists]. Proxmox shows the
// secret only this once: after [ErrUncertain], delete the token and start again.
func (c *Client) CreateToken(ctx context.Context, info TokenInfo) (Token, error) {
	path, err := tokenRoute(info.ID)
	if err != nil {
		return Token{}, err
	}
	p := params{"privsep": formatBool(info.PrivilegeSeparated), "expire": formatTime(info.Expires)}
	p.set("comment", info.Comment)
	var reply struct{ Value string }
	if err := c.do(ctx, request{method: http.MethodPost, path: path, params: p}, &reply); err != nil {
		return Token{}, describe(err, "create token %s", info.ID)
	}
	token, err := ParseToken(info.ID + "=" + reply.Value)
	if err != nil {
		return Token{}, fmt.Errorf("create token %s: %w: the reply holds no secret", info.ID, ErrUncertain)
	}
	return token, nil
}

// DeleteToken revokes a token.
func (c *Client) DeleteToken(ctx context.Context, id string) error {
	path, err := tokenRoute(id)
	if err != nil {
		return err
	}
	err = c.do(ctx, request{method: http.MethodDelete, path: path}, nil)
	if errors.Is(err, ErrForbidden) {
		// That is also Proxmox's answer when the token's user is gone.
		user, _ := pvetoken.SplitID(id)
		if _, userErr := c.Tokens(ctx, user); errors.Is(userErr, ErrNotFound) {
			err = userErr
		}
	}
	return describe(err, "delete token %s", id)
}

func tokenRoute(id string) (string, error) {
	user, name := pvetoken.SplitID(id)
	if name == "" || strings.Contains(id, "=") {
		return "", errors.New("a token's ID must look like user@realm!name, without its secret")
	}
	return route("access", "users", user, "token", name), nil
}
