package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/pvetoken"
	"github.com/kubepve/kubepve/proxmox"
)

const (
	roleOperator        = "the operator"
	roleDriver          = "the driver"
	roleCloudController = "the cloud controller"
)

// account is a Proxmox token, or a user with a password, and who acts through it.
type account struct {
	role string
	// id is empty if unknown says why it could not be found.
	id      string
	unknown error
	// untried says why the rights are only those that Proxmox lists for the ID.
	untried error
	rights  reading[proxmox.Permissions]
	// expires is zero for never, and is the user's date if byUser.
	expires reading[time.Time]
	byUser  bool
	// separated is true also when that is not known.
	separated bool
}

func (a *account) user() string {
	user, _ := pvetoken.SplitID(a.id)
	return user
}

func (s *survey) readAccount(ctx context.Context, a *account, cloudController *corev1.Pod) {
	pve := s.client.proxmox
	if a.role == roleOperator {
		a.id, a.rights.value = pve.TokenID(), s.rights
		s.readExpiry(ctx, a)
		return
	}
	config, err := csi.Config{}, s.driver.err
	if a.role == roleCloudController {
		config, err = s.cloudConfig(ctx, cloudController)
	} else if err == nil {
		config = s.driver.value.Config
	}
	connection := s.connection(config)
	if a.id = cmp.Or(connection.TokenID, connection.Username); a.id == "" {
		a.unknown = fmt.Errorf("the token of %s: %w", a.role, cmp.Or(err, fmt.Errorf("its config holds none for the region %q", s.region)))
		return
	}
	s.readExpiry(ctx, a)
	// Asking as the token itself takes no privilege, and tries its secret too.
	// But a secret is never sent to a Proxmox that is known not to have its token.
	switch token, err := proxmox.ParseToken(connection.RevealToken()); {
	case errors.Is(a.expires.err, proxmox.ErrNotFound):
		a.rights.err = a.expires.err
	case err == nil:
		a.rights.value, a.rights.err = s.readRights(ctx, pve.As(token))
	default:
		a.untried = fmt.Errorf("%s has no token whose secret could be tried, so its login and any NoAccess are not checked", a.role)
		a.rights.value, a.rights.err = pve.Permissions(ctx, a.id)
	}
}

func (s *survey) readExpiry(ctx context.Context, a *account) {
	a.separated = a.id != a.user()
	tokens, err := s.client.proxmox.Tokens(ctx, a.user())
	i := slices.IndexFunc(tokens, func(t proxmox.TokenInfo) bool { return t.ID == a.id })
	switch {
	case errors.Is(err, proxmox.ErrForbidden):
		a.expires.err = errors.New("the token lacks Sys.Audit on /access/groups")
		return
	case err != nil:
		a.expires.err = err
		return
	case i >= 0:
		a.expires.value, a.separated = tokens[i].Expires, tokens[i].PrivilegeSeparated
	case a.id != a.user():
		a.expires.err = fmt.Errorf("token %s %w", a.id, proxmox.ErrNotFound)
		return
	}
	var users []proxmox.User
	users, a.expires.err = s.client.proxmox.Users(ctx)
	for _, user := range users {
		if user.ID == a.user() && !user.Expires.IsZero() && (a.expires.value.IsZero() || user.Expires.Before(a.expires.value)) {
			a.expires.value, a.byUser = user.Expires, true
		}
	}
}

// readRights returns the rights of another client's token, with none on the VMs
// and storages that it does not list. Proxmox's list of rights leaves out a path
// with NoAccess, which then seems to inherit.
func (s *survey) readRights(ctx context.Context, as *proxmox.Client) (proxmox.Permissions, error) {
	var (
		reads    errgroup.Group
		guests   []proxmox.Guest
		storages []proxmox.Storage
	)
	held, err := as.Permissions(ctx, "")
	if err != nil {
		return nil, err
	}
	reads.Go(func() (err error) { guests, err = as.Guests(ctx); return err })
	reads.Go(func() (err error) { storages, err = as.Storages(ctx); return err })
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	for vmid := range s.byVMID {
		if held.Has(vmPath(vmid), "VM.Audit") && !slices.ContainsFunc(guests, func(g proxmox.Guest) bool { return g.VMID == vmid }) {
			held[vmPath(vmid)] = nil
		}
	}
	for _, storage := range s.storages {
		at := "/storage/" + storage.Name
		if held.Has(at, "Datastore.Audit") && !slices.ContainsFunc(storages, func(seen proxmox.Storage) bool { return seen.Name == storage.Name }) {
			held[at] = nil
		}
	}
	return held, nil
}

// connection returns a config's entry for this Proxmox cluster, even if it is misnamed.
func (s *survey) connection(config csi.Config) csi.Connection {
	connection, found := config.Region(s.region)
	if !found {
		connection, _ = config.Region(s.givenRegion)
	}
	return connection
}

// subjectOf turns a role into the subject of a finding.
func subjectOf(role string) string {
	return strings.ReplaceAll(strings.TrimPrefix(role, "the "), " ", "-")
}
