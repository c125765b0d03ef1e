package existing_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/testenv"
)

// The release is as Terraform's Helm provider leaves it: applied on the client's
// side, with the token among its values and the namespace among its objects.
func TestAReleaseMadeByHandIsTakenOverWithItsVolumes(t *testing.T) {
	t.Parallel()
	helm := testenv.Tool(t, "helm")
	h := newHomelab(t, sandbox.ExistingOptions{Nodes: 1, NoDriver: true})
	id, secret, _ := strings.Cut(h.driverToken, "=")
	values := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(values, fmt.Appendf(nil, `
createNamespace: true
config: {clusters: [{url: %q, insecure: true, token_id: %q, token_secret: %q, region: sandbox}]}
storageClass: [{name: proxmox, storage: local-lvm}]`, strings.TrimSuffix(h.Sandbox.Endpoint, "/api2/json")+"/api2/json", id, secret), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := h.Apply(t.Context(), "{apiVersion: v1, kind: Namespace, metadata: {name: csi-proxmox}}"); err != nil {
		t.Fatal(err)
	}
	install := exec.CommandContext(t.Context(), helm, "install", csi.ChartName, h.Sandbox.ChartsURL+"/proxmox-csi-plugin-0.5.8.tgz",
		"--kubeconfig", h.Kubeconfig, "-n", "csi-proxmox", "-f", values, "--server-side=false", "--take-ownership")
	install.Env = []string{"HOME=" + t.TempDir()}
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	namespace := h.Namespace(t)
	must(h.Run(t.Context(), sandbox.Workload{Namespace: namespace, Name: "old", Class: "proxmox"}))
	volume := must(h.Volume(t.Context(), namespace, "old"))

	s := &h.file.Spec
	s.Proxmox.Region, s.DriverToken, s.StorageClasses = sandbox.Region, spec.DriverToken{Create: true}, s.StorageClasses[:1]
	s.Encryption, s.Restore, s.Snapshots, s.Backups = nil, nil, nil, nil
	contains(t, h.plan(t), "error: ", "would delete Namespace csi-proxmox", "kubectl annotate namespace csi-proxmox helm.sh/resource-policy=keep")
	must(h.Client.CoreV1().Namespaces().Patch(t.Context(), "csi-proxmox", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"helm.sh/resource-policy":"keep"}}}`), metav1.PatchOptions{}))

	plan := h.plan(t)
	contains(t, plan, "replace token csi update addon proxmox-csi-plugin", `{"path":"insecure","from":"true","to":"false"}`, "StorageClass proxmox is replaced")
	if strings.Contains(plan, secret) {
		t.Errorf("the plan shows the old token: %s", plan)
	}
	h.apply(t)
	h.holds(t, "/api/v1/namespaces/csi-proxmox", "{.status.phase}", "Active")
	must(h.Run(t.Context(), sandbox.Workload{Namespace: namespace, Name: "new", Class: "proxmox"}))
	if after := must(h.Volume(t.Context(), namespace, "old")); after != volume {
		t.Errorf("the volume was %+v, and is %+v", volume, after)
	}
}
