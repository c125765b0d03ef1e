package topology

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
)

// ErrNoRegion means that a cluster spans several regions, and none was chosen.
var ErrNoRegion = errors.New("say which region this Proxmox cluster is")

// Region returns the given region, or else the only one in the driver's config,
// which may be nil, or else the only one that has volumes. It is "" if nothing names one.
func Region(given string, driver *csi.Config, volumes []Volume) (string, error) {
	if given != "" {
		return given, nil
	}
	regions := regionsOf(volumes)
	if driver != nil {
		clear(regions)
		for _, connection := range driver.Clusters {
			regions[connection.Region] = true
		}
	}
	names := slices.Sorted(maps.Keys(regions))
	if len(names) > 1 {
		return "", fmt.Errorf("the cluster spans the regions %s; %w", strings.Join(names, ", "), ErrNoRegion)
	}
	return strings.Join(names, ""), nil
}

// RegionInUse returns the site's region, unless the Nodes that run in it and
// their volumes agree on another. So a typo does not make every Node look wrong.
func (s Site) RegionInUse(nodes []corev1.Node, volumes []Volume) string {
	hasVolumes, isHere := regionsOf(volumes), map[string]bool{}
	for _, vm := range s.VMs {
		isHere[strings.ToLower(vm.UUID)] = vm.UUID != ""
	}
	used, labelled := map[string]bool{}, false
	for _, node := range nodes {
		if !isHere[strings.ToLower(node.Status.NodeInfo.SystemUUID)] {
			continue
		}
		label, _ := csi.NodeTopology(node.Labels)
		labelled = labelled || label == s.Region
		if region, _, err := csi.ParseProviderID(node.Spec.ProviderID); err == nil {
			used[region] = true
		} else if hasVolumes[label] {
			used[label] = true
		}
	}
	for region := range used {
		if len(used) == 1 && !hasVolumes[s.Region] && (hasVolumes[region] || !labelled) {
			return region
		}
	}
	return s.Region
}

func regionsOf(volumes []Volume) map[string]bool {
	regions := map[string]bool{}
	for _, v := range volumes {
		regions[v.Region] = true
	}
	return regions
}
