package addons_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/testenv"
)

// everything sets each setting that leads to a chart value.
const everything = `
  encryption: {}
  storageClasses:
    - {name: all, storage: tank, default: true, reclaimPolicy: Retain, bindingMode: Immediate, autoResize: true, encrypted: true,
       fsType: xfs, blockSize: 4096, inodeSize: 512, mountOptions: [noatime], format: raw, cache: none, aio: native, ssd: true,
       backup: true, iothread: false, diskIOPS: 1, diskMBps: 1, replicate: {zones: [a, b]}, zones: [a], labels: {a: b}, annotations: {a: b}}
  addons:
    csi:
      attachmentLimit: 28
      controller: {replicas: 2, resources: {limits: {cpu: "1"}}}
      node: {resources: {requests: {cpu: 10m}}}
    cilium: {bgp: true, bpfMasquerade: true, nodeIPAM: true, gatewayAPI: true, envoy: true, routing: %s,
             hubble: {relay: true, ui: true, certSchedule: "0 0 1 * *"}}
`

func TestEveryGeneratedKeyIsOneThatTheRealChartReads(t *testing.T) {
	data, err := os.ReadFile(testenv.Data(t, "chart-keys.json"))
	if err != nil {
		t.Fatal(err)
	}
	var charts map[string]struct {
		Version           string
		Keys, SubtreeKeys []string
	}
	if err := json.Unmarshal(data, &charts); err != nil {
		t.Fatal(err)
	}
	const (
		dualStack = "    podSubnets: [10.8.0.0/16, \"2001:db8:1::/56\"]\n    serviceSubnets: [10.9.0.0/16, \"2001:db8:2::/112\"]"
		ipv6Only  = "    podSubnets: [\"2001:db8:1::/56\"]\n    serviceSubnets: [\"2001:db8:2::/112\"]"
	)
	checked := 0
	for _, file := range []string{
		clusterHead + dualStack + fmt.Sprintf(everything, "native"), clusterHead + ipv6Only + fmt.Sprintf(everything, "tunnel"),
		example(t, "cloud-integration.yaml"), example(t, "multi-site.yaml"),
	} {
		for _, a := range mustBuild(t, file, withCA(certificate(t))).Addons {
			chart := charts[a.Name]
			if chart.Version != a.Chart.Version {
				t.Errorf("%s: the keys are of version %s, and the default is %s", a.Name, chart.Version, a.Chart.Version)
			}
			for _, path := range leaves("", a.Values, chart.SubtreeKeys) {
				if checked++; !slices.Contains(chart.Keys, path) {
					t.Errorf("%s ignores %s", a.Name, path)
				}
			}
		}
	}
	if checked < 200 {
		t.Errorf("only %d keys were checked", checked)
	}
}

// leaves lists the paths in value, stopping at those that pass through whole.
func leaves(path string, value any, whole []string) (paths []string) {
	if slices.Contains(whole, path) {
		return []string{path}
	}
	switch value := value.(type) {
	case map[string]any:
		for key, below := range value {
			paths = append(paths, leaves(strings.TrimPrefix(path+"."+key, "."), below, whole)...)
		}
	case []any:
		for _, element := range value {
			if _, isMap := element.(map[string]any); isMap {
				paths = append(paths, leaves(path+"[]", element, whole)...)
			}
		}
	}
	if paths == nil {
		return []string{path}
	}
	return paths
}
