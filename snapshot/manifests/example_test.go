package manifests_test

import (
	"fmt"
	"log"

	"github.com/kubepve/kubepve/snapshot/manifests"
)

func Example() {
	account, err := manifests.RBAC(manifests.RBACOptions{Roles: []manifests.Role{manifests.RoleRestore}, Token: true})
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range append(manifests.Fence(), account...) {
		fmt.Println(object.GetKind(), object.GetName())
	}
	// Output:
	// CustomResourceDefinition restores.kubepve.dev
	// ValidatingAdmissionPolicy restore-fence.kubepve.dev
	// ValidatingAdmissionPolicyBinding restore-fence.kubepve.dev
	// ServiceAccount kubepve-restore
	// ClusterRole kubepve-restore
	// ClusterRoleBinding kubepve-restore
	// Secret kubepve-restore-token
}
