package credentials

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/pvetoken"
	"github.com/kubepve/kubepve/proxmox"
)

// access is Proxmox's access control, as far as the operator may see it.
type access struct {
	roles []proxmox.Role
	users []proxmox.User
	acls  []proxmox.ACL
}

func (m *Manager) readAccess(ctx context.Context) (a access, _ error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { a.roles, err = m.Proxmox.Roles(ctx); return err })
	group.Go(func() (err error) { a.users, err = m.Proxmox.Users(ctx); return err })
	group.Go(func() (err error) { a.acls, err = m.Proxmox.ACLs(ctx); return err })
	err := group.Wait()
	return a, err
}

// removal is one user or role that is provably this cluster's.
type removal struct {
	step   change.Step
	delete func(context.Context, string) error
}

// PlanRemove returns the steps that delete this cluster's users, with their
// tokens, and its roles, except those that the credentials in keep need. A role
// that somebody has given to another user stays.
func (m *Manager) PlanRemove(ctx context.Context, keep ...addons.Credential) ([]change.Step, error) {
	removals, err := m.removals(ctx, keep)
	var steps []change.Step
	for _, r := range removals {
		steps = append(steps, r.step)
	}
	return steps, err
}

// Remove takes those steps of PlanRemove that still hold, and returns them.
func (m *Manager) Remove(ctx context.Context, approved []change.Step) ([]change.Step, error) {
	removals, err := m.removals(ctx, nil)
	if err != nil {
		return nil, err
	}
	var done []change.Step
	for _, r := range removals {
		if !slices.ContainsFunc(approved, func(s change.Step) bool { return change.Covered(s, r.step) }) {
			continue
		}
		err := r.delete(ctx, r.step.Name)
		if errors.Is(err, proxmox.ErrUncertain) {
			err = r.delete(ctx, r.step.Name)
		}
		if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return done, err
		}
		done = append(done, r.step)
	}
	return done, nil
}

func (m *Manager) removals(ctx context.Context, keep []addons.Credential) ([]removal, error) {
	if m.ClusterID == "" {
		return nil, nil
	}
	found, err := m.readAccess(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking for the cluster's tokens: %w", err)
	}
	var (
		removals    []removal
		kept, going []string
	)
	for _, c := range keep {
		if c.Token.IsZero() {
			kept = append(kept, m.role(c.Name), m.user(c.Name))
		}
	}
	step := func(name, summary string) change.Step {
		return change.Step{Action: change.Delete, Kind: change.Token, Name: name, Summary: summary}
	}
	for _, user := range found.users {
		ours, err := m.marks(user.Comment)
		if err != nil {
			return nil, fmt.Errorf("user %s: %w", user.ID, err)
		}
		// A comment can be copied, so the name must fit too.
		if name, _ := strings.CutSuffix(user.ID, "@pve"); ours && m.ownsRole(name) && !slices.Contains(kept, user.ID) {
			going = append(going, user.ID)
			removals = append(removals, removal{step(user.ID, "the user, with its tokens"), m.Proxmox.DeleteUser})
		}
	}
	for _, role := range found.roles {
		lent := slices.ContainsFunc(found.acls, func(acl proxmox.ACL) bool {
			user, _ := pvetoken.SplitID(acl.Subject)
			return acl.Role == role.Name && !slices.Contains(going, user)
		})
		if m.ownsRole(role.Name) && !slices.Contains(kept, role.Name) && !lent {
			removals = append(removals, removal{step(role.Name, "the role"), m.Proxmox.DeleteRole})
		}
	}
	return removals, nil
}
