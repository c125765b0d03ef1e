package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// Role is a way of working, for which [RBAC] grants just enough.
type Role string

// Each role includes RoleSnapshot. None can create a pod or change what a
// workload runs.
const (
	// RoleSnapshot creates, lists, deletes and prunes snapshots. In Kubernetes
	// it only reads.
	RoleSnapshot Role = "snapshot"
	// RoleBackup does the same with backups, for which it needs the same rights.
	RoleBackup Role = "backup"
	// RoleRestore also restores and quiesces, behind the fence.
	RoleRestore Role = "restore"
	// RoleRestoreScale is RoleRestore for clusters without the admission
	// policy: it also scales Deployments and StatefulSets.
	RoleRestoreScale Role = "restore-scale"
	// RoleClone restores to a new claim, for which it creates namespaces, claims
	// and PersistentVolumes. Whoever may do that can describe any volume, a
	// hostPath too, so grant it with care.
	RoleClone Role = "clone"
	// RoleRecover is RoleClone, and may also bind a Released volume to a new claim.
	RoleRecover Role = "recover"
	// RoleMove is RoleRestore, and may also replace PersistentVolumes. Grant it as RoleClone.
	RoleMove Role = "move"
	// RoleAudit runs volumes and doctor, and only reads. It may read no Secret
	// but the driver's, so doctor says that it has not checked the others.
	RoleAudit Role = "audit"
)

var allRoles = []Role{RoleSnapshot, RoleBackup, RoleRestore, RoleRestoreScale, RoleClone, RoleRecover, RoleMove, RoleAudit}

// RBACOptions describes a ServiceAccount and its rights.
type RBACOptions struct {
	// Name is given to the ServiceAccount, its roles and their bindings. The
	// default is "kubepve-" and the first role.
	Name string
	// Namespace holds the ServiceAccount. The default is kube-system.
	Namespace string
	// Roles are all granted. The default is RoleRestore.
	Roles []Role
	// Token adds a Secret, named as the account with "-token", that Kubernetes
	// fills with a long-lived token, for use on a Proxmox host.
	Token bool
	// DriverSecret, if set, is the driver's config Secret. The account may then
	// read it, and the ConfigMap of that name with "-ca", and needs no Proxmox
	// token of its own.
	DriverSecret types.NamespacedName
}

// RBAC returns a ServiceAccount, and the roles and bindings that it needs.
func RBAC(opts RBACOptions) ([]*unstructured.Unstructured, error) {
	roles := opts.Roles
	if len(roles) == 0 {
		roles = []Role{RoleRestore}
	}
	name := cmp.Or(opts.Name, "kubepve-"+string(roles[0]))
	namespace := cmp.Or(opts.Namespace, defaultNamespace)
	problems := []error{checkName("the account", name), checkNamespace(namespace)}
	for _, role := range roles {
		if !slices.Contains(allRoles, role) {
			problems = append(problems, fmt.Errorf("there is no role %q; the roles are %q", role, allRoles))
		}
	}
	secret := opts.DriverSecret
	if secret != (types.NamespacedName{}) {
		problems = append(problems, checkName("the driver's namespace", secret.Namespace), checkName("the driver's Secret", secret.Name))
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}

	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}}
	objects := []any{
		&corev1.ServiceAccount{TypeMeta: coreKind("ServiceAccount"), ObjectMeta: objectMeta(namespace, name)},
		&rbacv1.ClusterRole{TypeMeta: rbacKind("ClusterRole"), ObjectMeta: objectMeta("", name), Rules: rules(roles)},
		&rbacv1.ClusterRoleBinding{
			TypeMeta: rbacKind("ClusterRoleBinding"), ObjectMeta: objectMeta("", name), Subjects: subjects,
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name},
		},
	}
	if secret.Name != "" {
		objects = append(objects,
			&rbacv1.Role{
				TypeMeta: rbacKind("Role"), ObjectMeta: objectMeta(secret.Namespace, name),
				Rules: []rbacv1.PolicyRule{mayGet("", secret.Name, "secrets"), mayGet("", secret.Name+"-ca", "configmaps")},
			},
			&rbacv1.RoleBinding{
				TypeMeta: rbacKind("RoleBinding"), ObjectMeta: objectMeta(secret.Namespace, name), Subjects: subjects,
				RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
			})
	}
	if opts.Token {
		token := &corev1.Secret{TypeMeta: coreKind("Secret"), ObjectMeta: objectMeta(namespace, name+"-token"), Type: corev1.SecretTypeServiceAccountToken}
		token.Annotations = map[string]string{corev1.ServiceAccountNameKey: name}
		objects = append(objects, token)
	}
	return untyped(objects...)
}

func rules(roles []Role) []rbacv1.PolicyRule {
	granted := []rbacv1.PolicyRule{
		may("", []string{"persistentvolumeclaims", "persistentvolumes"}, "get", "list"),
		// To tell a mistyped namespace from one without claims. The UID of
		// kube-system tells this cluster's snapshots from another's.
		may("", []string{"namespaces"}, "get"),
		may("storage.k8s.io", []string{"storageclasses"}, "list"),
		// To find a workload's claims and a pod's owner, and the driver's config.
		may("apps", []string{"daemonsets", "replicasets", "statefulsets"}, "get"),
		may("apps", []string{"deployments"}, "get", "list"),
		may("kubepve.dev", []string{"restores"}, "list"),
		// Only these show that another host has a shared file open.
		may("", []string{"pods"}, "list"),
		may("storage.k8s.io", []string{"volumeattachments"}, "list"),
	}
	scales := slices.Contains(roles, RoleRestoreScale)
	moves := slices.Contains(roles, RoleMove)
	if scales || moves || slices.Contains(roles, RoleRestore) {
		granted = append(granted,
			may("kubepve.dev", []string{"restores"}, "get", "watch", "create", "update", "patch", "delete"),
			mayGet("apiextensions.k8s.io", journalType, "customresourcedefinitions"),
			mayGet("admissionregistration.k8s.io", fencePolicy, "validatingadmissionpolicies", "validatingadmissionpolicybindings"),
			may("", []string{"pods"}, "watch", "delete"),
			may("", []string{"events"}, "list"),
			// To have the kubelet grow a filesystem, and to see what else a stopped pod mounts.
			may("", []string{"persistentvolumeclaims/status"}, "patch"),
			may("apps", []string{"statefulsets"}, "list"),
			may("storage.k8s.io", []string{"volumeattachments"}, "watch"),
			// Wakes a controller that backed off at the fence. Through status
			// an annotation can be set, but the pod template cannot.
			may("apps", []string{"daemonsets/status", "replicasets/status", "statefulsets/status"}, "patch"),
		)
	}
	if scales {
		granted = append(granted,
			may("apps", []string{"deployments/scale", "statefulsets/scale"}, "get", "update"),
			may("apps", []string{"deployments/status"}, "patch"),
		)
	}
	recovers := slices.Contains(roles, RoleRecover)
	if recovers || slices.Contains(roles, RoleClone) {
		granted = append(granted,
			may("", []string{"persistentvolumeclaims"}, "create", "watch", "patch"),
			may("", []string{"persistentvolumeclaims/status"}, "patch"),
			may("", []string{"namespaces", "persistentvolumes"}, "create"),
			// To choose a host that has a node for the claim's pods.
			may("", []string{"nodes"}, "list"),
		)
	}
	if recovers {
		granted = append(granted, may("", []string{"persistentvolumes"}, "update", "patch"))
	}
	if moves {
		granted = append(granted, may("", []string{"persistentvolumes"}, "create", "update", "patch", "delete"),
			may("", []string{"nodes"}, "list"), may("batch", []string{"cronjobs"}, "list"))
	}
	if slices.Contains(roles, RoleAudit) {
		granted = append(granted,
			may("", []string{"nodes"}, "list"),
			may("storage.k8s.io", []string{"csinodes"}, "list"),
			may("batch", []string{"cronjobs"}, "list"),
			mayGet("", "extension-apiserver-authentication", "configmaps"),
			mayGet("", "proxmox-cloud-controller-manager-ca", "configmaps"),
		)
	}
	return granted
}

func may(group string, resources []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: verbs}
}

func mayGet(group, name string, resources ...string) rbacv1.PolicyRule {
	rule := may(group, resources, "get")
	rule.ResourceNames = []string{name}
	return rule
}

func coreKind(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func rbacKind(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}
