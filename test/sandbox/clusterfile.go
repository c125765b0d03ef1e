package sandbox

import (
	"cmp"
	"embed"
	"fmt"
	"slices"
	"strings"
	"text/template"
)

// The versions in a cluster file: what the tools' talosctl and kube-apiserver are.
const (
	TalosVersion      = "v1.12.6"
	KubernetesVersion = "1.34.3"
)

//go:embed manifests
var manifestFiles embed.FS

var manifests = template.Must(template.ParseFS(manifestFiles, "manifests/*"))

// render panics, since the templates and their data are both in this package.
func render(name string, data map[string]any) string {
	var text strings.Builder
	if err := manifests.ExecuteTemplate(&text, name, data); err != nil {
		panic(err)
	}
	return text.String()
}

// FileOptions shape a cluster file.
type FileOptions struct {
	// Name defaults to "lab". Each of up to four names has its own addresses.
	Name string
	// ControlPlanes and Workers default to three. Negative means no workers.
	ControlPlanes, Workers int
	// Static takes addresses from ranges, for five control planes and ten workers.
	Static bool
}

// ClusterFile returns a Cluster file that works in this sandbox.
func (s *Sandbox) ClusterFile(o FileOptions) []byte {
	name := cmp.Or(o.Name, "lab")
	s.mu.Lock()
	if !slices.Contains(s.files, name) {
		s.files = append(s.files, name)
	}
	n := slices.Index(s.files, name)
	s.mu.Unlock()

	type pool struct {
		Name, Role, Memory, Addresses string
		Count, CPU                    int
	}
	pools := []pool{
		{Name: "cp", Role: "controlplane", Count: cmp.Or(o.ControlPlanes, 3), CPU: 2, Memory: "4Gi"},
		{Name: "worker", Role: "worker", Count: cmp.Or(o.Workers, 3), CPU: 4, Memory: "16Gi"},
	}
	if o.Static {
		first := firstStatic + 15*n
		pools[0].Addresses = fmt.Sprintf("%s-%s/%d", s.Addr(first), s.Addr(first+4), s.Subnet.Bits())
		pools[1].Addresses = fmt.Sprintf("%s-%s/%d", s.Addr(first+5), s.Addr(first+14), s.Subnet.Bits())
	}
	if o.Workers < 0 {
		pools = pools[:1]
	}
	return []byte(render("cluster.yaml", map[string]any{
		"Sandbox": s, "Name": name, "Region": Region, "Storage": DataStorage, "Pools": pools,
		"TalosVersion": TalosVersion, "KubernetesVersion": KubernetesVersion,
		"VIP": s.Addr(firstVIP + n), "Gateway": s.Addr(webAddress),
	}))
}
