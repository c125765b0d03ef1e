package kubepve_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/kubepve/kubepve/"

// Imports point one way, so that each package is useful alone and no shipped program holds a simulator.
func TestTheImportGraph(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
		names := strings.Fields(line)
		imports[names[0]] = names[1:]
	}

	simulators := []string{"proxmox/proxmoxtest", "talos/talostest", "test"}
	above := []string{"cluster", "audit", "snapshot", "topology", "cmd"}
	rules := map[string][]string{
		"placement":                slices.Concat(above, []string{"proxmox", "talos", "csi", "net", "os/exec", "github.com", "golang.org", "k8s.io"}),
		"proxmox":                  slices.Concat(above, simulators, []string{"placement", "talos", "csi", "k8s.io"}),
		"talos":                    slices.Concat(above, simulators, []string{"placement", "proxmox", "csi"}),
		"csi":                      slices.Concat(above, simulators, []string{"placement", "proxmox", "talos", "helm.sh"}),
		"topology":                 slices.Concat(simulators, []string{"cluster", "audit", "snapshot", "placement", "talos", "cmd"}),
		"cluster/internal/plan":    {"cluster/internal/observe", "cluster/internal/nodeops", "cluster/internal/services", "cluster/internal/dns", "cluster/internal/pve"},
		"cluster/internal/observe": {"cluster/internal/plan", "cluster/internal/nodeops"},
		"cluster/internal/nodeops": {"cluster/internal/plan"},
		"snapshot":                 slices.Concat(simulators, []string{"cluster", "audit", "placement", "talos", "cmd", "helm.sh"}),
		"audit":                    slices.Concat(simulators, []string{"cluster", "talos", "cmd", "helm.sh"}),
		"cluster":                  slices.Concat(simulators, []string{"audit", "cmd"}),
		"cmd/kubectl-pve":          simulators,
		"cmd/kustomize-fn":         slices.Concat(simulators, []string{"proxmox"}),
	}
	for name := range imports {
		// Only chart reaches up, for the add-ons that both cluster and the function render.
		if strings.HasPrefix(name, "internal/") && name != "internal/chart" {
			rules[name] = slices.Concat(above, simulators)
		}
	}
	// Between them, these import every other package that is shipped.
	for _, name := range []string{"snapshot/manifests", "cluster", "cluster/existing", "audit", "cmd/kustomize-fn"} {
		rules[name] = append(rules[name], "github.com/kopia")
	}
	for name, forbidden := range rules {
		if _, found := imports[name]; !found {
			t.Errorf("there is no package %s", name)
		}
		for _, dependency := range imports[name] {
			if slices.ContainsFunc(forbidden, func(root string) bool { return strings.HasPrefix(dependency+"/", root+"/") }) {
				t.Errorf("%s depends on %s", name, dependency)
			}
		}
	}
}
