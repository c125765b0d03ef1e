package nodeconfig

import (
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/talos"
)

// AdminBinding names the manifest, and the object, that makes OIDC groups administrators.
const AdminBinding = "kubepve-oidc-admins"

// Manifests returns the file's own inline manifests, after the binding of its
// OIDC administrators. [Config] includes them. Talos creates their objects and
// never updates one, so they must be applied through Kubernetes as well.
func Manifests(file *spec.Resolved, lookup spec.Lookup) ([]talos.Manifest, error) {
	var manifests []talos.Manifest
	var errs []error
	// The binding is there even with no group, so that taking the last one out
	// of the file takes its rights away.
	if oidc := file.Kubernetes.OIDC; oidc != nil {
		binding, err := bindAdmins(oidc)
		manifests, errs = append(manifests, talos.Manifest{Name: AdminBinding, Contents: string(binding)}), append(errs, err)
	}
	for i, manifest := range file.Kubernetes.InlineManifests {
		in, err := readInput(file, lookup, manifest.Read, manifest.File)
		if err != nil {
			errs = append(errs, file.Problem(manifestField(i), "%v", err))
		}
		manifests = append(manifests, talos.Manifest{Name: manifest.Name, Contents: string(in.yaml)})
	}
	return manifests, errors.Join(errs...)
}

func bindAdmins(oidc *spec.OIDC) ([]byte, error) {
	subjects := []rbacv1.Subject{}
	for _, group := range oidc.AdminGroups {
		subjects = append(subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: oidc.GroupsPrefix + group})
	}
	// The API's own type leaves out an empty list of subjects, and a server-side
	// apply would then keep those that Talos created the binding with.
	return yaml.Marshal(map[string]any{
		"apiVersion": rbacv1.SchemeGroupVersion.String(),
		"kind":       "ClusterRoleBinding",
		"metadata":   map[string]string{"name": AdminBinding},
		"roleRef":    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		"subjects":   subjects,
	})
}
