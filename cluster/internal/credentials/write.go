package credentials

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

const (
	fieldManager = "kubepve-credentials"
	// labelCredential marks a Secret that may be overwritten.
	labelCredential = addons.LabelCredential
	// annotationRestart is set by the write that changes the Secret, and removed
	// once its readers have been restarted.
	annotationRestart = "kubepve.dev/restart-pending"
	// annotationRevision changes on the Secret with every write, and on a pod
	// template with every restart.
	annotationRevision = "kubepve.dev/credential-revision"
)

// grant makes the role, the user and the ACL that s lacks.
func (m *Manager) grant(ctx context.Context, s *state) error {
	if s.wrongRole() {
		if err := m.Proxmox.PutRole(ctx, proxmox.Role{Name: s.role, Privileges: s.privileges}); err != nil {
			return err
		}
	}
	if s.lacksUser {
		if err := m.Proxmox.CreateUser(ctx, proxmox.User{ID: s.user, Comment: m.marker()}); err != nil {
			return err
		}
	}
	if s.lacksACL {
		return m.Proxmox.Grant(ctx, s.acl())
	}
	return nil
}

// write puts a token into the Secret, if that is still as it was observed. A
// token that does not get there is left for the next round to revoke, since a
// write that seems to have failed may not have.
func (m *Manager) write(ctx context.Context, s *state) error {
	secret := s.secret.DeepCopy()
	if secret == nil {
		if err := m.createNamespace(ctx, s); err != nil {
			return err
		}
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Secret}}
	}
	token := s.token
	if token.IsZero() {
		var err error
		if token, err = m.Proxmox.CreateToken(ctx, m.newToken(s.Name)); err != nil {
			return err
		}
	}
	data, err := s.SecretData(token.ID(), csi.Secret(token.Secret()))
	if err != nil {
		return err
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	maps.Copy(secret.Data, data)
	metav1.SetMetaDataLabel(&secret.ObjectMeta, labelCredential, s.Name)
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationRestart, randomWord())
	// A release that made this Secret would delete it at its next upgrade.
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, "helm.sh/resource-policy", "keep")
	return m.save(ctx, secret)
}

func (m *Manager) save(ctx context.Context, secret *corev1.Secret) (err error) {
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationRevision, randomWord())
	if secrets := m.Kube.CoreV1().Secrets(secret.Namespace); secret.ResourceVersion == "" {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: fieldManager})
	} else {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	if err != nil {
		return fmt.Errorf("writing Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
	return nil
}

func (m *Manager) createNamespace(ctx context.Context, s *state) error {
	namespaces := m.Kube.CoreV1().Namespaces()
	_, err := namespaces.Get(ctx, s.Namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace, Labels: s.NamespaceLabels}}
		_, err = namespaces.Create(ctx, namespace, metav1.CreateOptions{FieldManager: fieldManager})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating namespace %s: %w", s.Namespace, err)
	}
	return nil
}

// revoke deletes the stale tokens. One of them may be another run's, about to be
// written; so it first writes the Secret itself, which makes that run's write fail.
func (m *Manager) revoke(ctx context.Context, s *state) error {
	if s.restartFor() == "" && len(s.stale) == 0 {
		return nil
	}
	secret := s.secret.DeepCopy()
	delete(secret.Annotations, annotationRestart)
	if err := m.save(ctx, secret); err != nil {
		return err
	}
	for _, id := range s.stale {
		if err := m.Proxmox.DeleteToken(ctx, id); err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return err
		}
	}
	return nil
}
