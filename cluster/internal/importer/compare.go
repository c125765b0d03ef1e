package importer

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/talos"
)

// eachAdopted calls do with each node as it would be once adopted with the file as it stands.
func (d *draft) eachAdopted(do func(*desired.Cluster, *node, *state.Node) error) error {
	d.file.Spec.Pools = nil
	for _, p := range d.pools {
		d.file.Spec.Pools = append(d.file.Spec.Pools, p.Pool)
	}
	file, err := d.file.Resolve()
	if err != nil {
		return fmt.Errorf("no file can describe this cluster: %w", err)
	}
	want := &desired.Cluster{
		File: file, Secrets: d.secrets, ID: d.secrets.ClusterID(), Manifests: func() ([]talos.Manifest, error) { return nil, nil },
		Lookup: spec.Lookup{ReadFile: func(name string) ([]byte, error) {
			if data, found := d.files[filepath.ToSlash(name)]; found {
				return data, nil
			}
			return nil, fs.ErrNotExist
		}},
	}
	if want.Addons, err = addons.ForCluster(file, addons.Options{}); err != nil {
		return err
	}
	for _, n := range d.nodes {
		adopting := &state.Node{Want: &file.Nodes[slices.IndexFunc(file.Nodes, func(want spec.Node) bool { return want.Name == n.name })]}
		adopting.ResourcePool = d.resourcePools[n.VM.Ref.VMID]
		err := want.Adopt(adopting, n.Found)
		if err == nil {
			err = do(want, n, adopting)
		}
		if err != nil {
			return fmt.Errorf("no file can describe %s: %w", n.name, err)
		}
	}
	return nil
}

// remainders returns what each node's config has beyond the file's fields.
func (d *draft) remainders() (map[*node][]setting, error) {
	left := map[*node][]setting{}
	return left, d.eachAdopted(func(want *desired.Cluster, n *node, adopting *state.Node) error {
		config, err := want.MachineConfig(adopting, n.Talos.Config.Kubernetes())
		if err != nil {
			return err
		}
		from, err := adopted.Parse(config)
		if err != nil {
			return err
		}
		// The file has these labels already, and keeps them out of a worker's config.
		left[n] = append(dataDisks(n), lists.Filter(differences(from, n.Config), func(s setting) bool {
			return n.role != spec.Worker || len(s.path) != 3 || s.path[1] != "nodeLabels" || talos.WorkerMaySetLabel(s.path[2])
		})...)
		return nil
	})
}

// noteDifferences compares the finished file with the cluster, as a plan does.
func (d *draft) noteDifferences() error {
	return d.eachAdopted(func(want *desired.Cluster, n *node, adopting *state.Node) error {
		diff, err := want.Diff(adopting)
		var paths []string
		for _, field := range diff.Fields {
			paths = append(paths, field.Path)
		}
		for _, part := range state.Parts {
			if from, to := part.In(n.Talos.Config), part.In(diff.Final); err == nil && from != to && from != "" && to != "" {
				paths = append(paths, "the version of "+part.Name)
			}
		}
		if len(paths) > 0 {
			d.note(n.name, "the file differs, and the first apply would change: %s", state.List(paths))
		}
		return err
	})
}
