package credentials

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// state is how a credential stands in Proxmox and in Kubernetes.
type state struct {
	addons.Credential
	// secret is nil if there is none; held is the config in it.
	secret *corev1.Secret
	held   csi.Config

	role, user string
	// privileges are those wanted, and granted those that the role has.
	privileges, granted []string
	lacksUser, lacksACL bool
	// token is the one that the Secret should hold. It is zero if one must be
	// created, and why then says what is wrong with the present one.
	token proxmox.Token
	why   string
	// stale are our other tokens.
	stale []string
}

// observe reads the Secret before the tokens. Then a token that is in the Secret
// and not in the list has really gone, and was not made in between.
func (m *Manager) observe(ctx context.Context, c addons.Credential) (*state, error) {
	s := &state{Credential: c}
	if _, err := c.SecretData("id", "secret"); err != nil {
		return nil, err
	}
	if err := m.observeSecret(ctx, s); err != nil {
		return nil, err
	}
	observeToken := m.observeOwn
	if !c.Token.IsZero() {
		observeToken = m.observeGiven
	}
	return s, observeToken(ctx, s)
}

func (m *Manager) observeSecret(ctx context.Context, s *state) error {
	if m.Kube == nil {
		return nil
	}
	secret, err := m.Kube.CoreV1().Secrets(s.Namespace).Get(ctx, s.Secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading Secret %s/%s: %w", s.Namespace, s.Secret, err)
	}
	// The add-on's own release made it if the token was once among its values.
	if secret.Labels[labelCredential] == "" && secret.Annotations["meta.helm.sh/release-name"] != s.Secret {
		return fmt.Errorf("somebody else made Secret %s/%s: delete it, or let it be overwritten with: %s",
			s.Namespace, s.Secret, m.Commands.Kubectl("label", "secret", s.Secret, "-n", s.Namespace, labelCredential+"="+s.Name))
	}
	s.secret = secret
	s.held, _ = csi.ParseConfig(secret.Data[csi.ConfigKey]) // one that cannot be read is written anew
	return nil
}

func (m *Manager) observeGiven(ctx context.Context, s *state) error {
	text, err := s.Token.Resolve(m.Lookup)
	if err != nil {
		return err
	}
	if s.token, err = proxmox.ParseToken(text); err != nil {
		return err
	}
	permissions, err := m.Proxmox.As(s.token).Permissions(ctx, "")
	if err != nil {
		return fmt.Errorf("trying out %s: %w", s.token.ID(), err)
	}
	// It may be confined to some VMs and storages, so any path will do.
	var missing []string
	for _, privilege := range s.Privileges(m.ProxmoxMajor) {
		held := false
		for path := range permissions {
			held = held || permissions.Has(path, privilege)
		}
		if !held {
			missing = append(missing, privilege)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s lacks %s; a privilege-separated token needs an ACL of its own, beside its user's",
			s.token.ID(), strings.Join(missing, ", "))
	}
	return nil
}

func (m *Manager) observeOwn(ctx context.Context, s *state) error {
	s.privileges, s.lacksUser, s.lacksACL = s.Privileges(m.ProxmoxMajor), true, true
	if m.ClusterID == "" {
		return nil
	}
	s.role, s.user = m.role(s.Name), m.user(s.Name)
	access, err := m.readAccess(ctx)
	if err != nil {
		return err
	}
	for _, role := range access.roles {
		if role.Name == s.role {
			s.granted = role.Privileges
		}
	}
	s.lacksACL = !slices.Contains(access.acls, s.acl())
	i := slices.IndexFunc(access.users, func(u proxmox.User) bool { return u.ID == s.user })
	if i < 0 {
		s.why = "its user is gone"
		return nil
	}
	s.lacksUser = false
	if err := m.checkUser(access.users[i]); err != nil {
		return fmt.Errorf("user %s: %w", s.user, err)
	}
	tokens, err := m.Proxmox.Tokens(ctx, s.user)
	if err != nil {
		return err
	}
	if s.token, s.why, err = m.heldToken(ctx, s, tokens); err != nil {
		return err
	}
	for _, token := range tokens {
		if ours, _ := m.marks(token.Comment); ours && token.ID != s.token.ID() {
			s.stale = append(s.stale, token.ID)
		}
	}
	return nil
}

func (m *Manager) checkUser(user proxmox.User) error {
	ours, err := m.marks(user.Comment)
	switch {
	case err != nil:
		return err
	case !ours:
		return fmt.Errorf("it is not marked as this cluster's: delete it, or put %q in its comment", m.marker())
	case user.Disabled || expired(user.Expires):
		return fmt.Errorf("somebody has disabled it, or let it expire; undo that on a host with: %s",
			cmdline.Join("pveum", "user", "modify", user.ID, "--enable", "1", "--expire", "0"))
	}
	return nil
}

func expired(at time.Time) bool { return !at.IsZero() && at.Before(time.Now()) }

// heldToken returns the token in the Secret if it is ours and works, and
// otherwise says why it does not do.
func (m *Manager) heldToken(ctx context.Context, s *state, tokens []proxmox.TokenInfo) (_ proxmox.Token, why string, _ error) {
	var none proxmox.Token
	token, unreadable := proxmox.ParseToken(s.heldConnection().RevealToken())
	i := slices.IndexFunc(tokens, func(t proxmox.TokenInfo) bool { return t.ID == token.ID() })
	switch {
	case unreadable != nil:
		return none, "the Secret holds no token", nil //nolint:nilerr // that is the finding
	case token.User() != s.user:
		return none, "the Secret holds another user's token", nil
	case i < 0:
		return none, "it was revoked", nil
	case expired(tokens[i].Expires):
		return none, "it has expired", nil
	case tokens[i].PrivilegeSeparated:
		return none, "it has been cut off from its user's rights", nil
	}
	_, err := m.Proxmox.As(token).Version(ctx)
	if errors.Is(err, proxmox.ErrUnauthorized) {
		return none, "Proxmox refuses the secret", nil
	}
	return token, "", err
}

func (s *state) acl() proxmox.ACL { return proxmox.ACL{Path: "/", Role: s.role, Subject: s.user} }

func (s *state) heldConnection() csi.Connection {
	if len(s.held.Clusters) == 0 {
		return csi.Connection{}
	}
	return s.held.Clusters[0]
}

func (s *state) wrongRole() bool { return !slices.Equal(s.granted, s.privileges) }

func (s *state) needsWrite() bool {
	if s.secret == nil || s.token.IsZero() || s.secret.Labels[labelCredential] == "" {
		return true
	}
	data, err := s.SecretData(s.token.ID(), csi.Secret(s.token.Secret()))
	return err != nil || !bytes.Equal(data[csi.ConfigKey], s.secret.Data[csi.ConfigKey])
}

// restartFor returns the revision of the Secret that its readers have yet to be
// restarted for, if any.
func (s *state) restartFor() string {
	if s.secret == nil {
		return ""
	}
	return s.secret.Annotations[annotationRestart]
}

func (s *state) upToDate() bool {
	return !s.wrongRole() && !s.lacksUser && !s.lacksACL && !s.needsWrite() && s.restartFor() == "" && len(s.stale) == 0
}

func (s *state) step() change.Step {
	step := change.Step{Action: change.Update, Kind: change.Token, Name: s.Name}
	secret := "Secret " + s.Namespace + "/" + s.Secret
	field := func(path, from, to string) {
		if from != to {
			step.Fields = append(step.Fields, change.Field{Path: path, From: from, To: to})
		}
	}
	switch {
	case s.secret == nil && s.token.IsZero():
		step.Action, step.Summary = change.Create, "create it, and write "+secret
	case s.secret == nil:
		step.Action, step.Summary = change.Create, "write "+s.token.ID()+" to "+secret
	case s.token.IsZero():
		step.Action, step.Summary = change.Replace, s.why+": create another, write "+secret+" and restart its readers"
	case s.needsWrite():
		step.Summary = "write " + secret + " and restart its readers"
	case s.restartFor() != "":
		step.Summary = "restart the readers of " + secret
	case len(s.stale) > 0:
		step.Summary = "revoke the tokens that nothing holds"
	default:
		step.Summary = "repair its rights"
	}
	field("privileges", strings.Join(s.granted, " "), strings.Join(s.privileges, " "))
	if s.lacksUser {
		field("user", "", s.user)
	} else if s.lacksACL {
		field("ACL on /", "", s.role)
	}
	if s.secret != nil && s.needsWrite() {
		held, wanted := s.heldConnection(), s.Config.Clusters[0]
		field("url", held.URL, wanted.URL)
		field("region", held.Region, wanted.Region)
		field("insecure", strconv.FormatBool(held.Insecure), strconv.FormatBool(wanted.Insecure))
		if s.Config.OwnerVMID != 0 && s.held.OwnerVMID != 0 {
			field("owner VMID", strconv.Itoa(s.held.OwnerVMID), strconv.Itoa(s.Config.OwnerVMID))
		}
		if held.TokenID != s.token.ID() || held.TokenSecret.Reveal() != s.token.Secret() {
			step.Fields = append(step.Fields, change.Field{Path: "token", From: change.Hidden, To: change.Hidden})
		}
	}
	for _, id := range s.stale {
		field("old token", id, "")
	}
	return step
}
