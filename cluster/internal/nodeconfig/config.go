// Package nodeconfig turns a Cluster file into what Talos needs for each node:
// its image, its nocloud data and its machine config. It uses no network, and
// the same inputs give the same bytes.
package nodeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/talos"
)

// Inputs is what a machine config depends on besides the file.
type Inputs struct {
	Secrets *talos.Secrets
	// Host is where the node's VM is.
	Host string
	// Lookup finds the patches, manifests and secrets that the file refers to.
	Lookup spec.Lookup
	Addons addons.Machine
	// Manifests are the inline add-ons. The file's own manifests follow them.
	Manifests []talos.Manifest
	// Kubernetes holds parts at other versions than the file's, as an upgrade
	// does. An empty field is the file's version.
	Kubernetes talos.KubernetesVersions
	// TalosVersion is for a node that does not run the file's version yet.
	TalosVersion string
	// Installer is the factory's name for the installer of a node that does not run the nocloud image.
	Installer string
}

// Config returns a node's machine config. Its error lists every problem found.
func Config(file *spec.Resolved, node spec.Node, in Inputs) (talos.Config, error) {
	node = node.OnHost(in.Host)
	o := options(file, node, in)

	var installerErr, servicesErr, patchesErr, urlsErr, manifestsErr error
	o.InstallerImage, installerErr = Installer(file, node.Talos)
	if in.Installer != "" && node.Talos.Installer == "" {
		o.InstallerImage = strings.Replace(o.InstallerImage, "/nocloud-installer/", "/"+in.Installer+"/", 1)
	}
	o.ExtensionServices, servicesErr = extensionServices(file, node, in.Lookup)
	o.Patches, patchesErr = patches(file, node, in.Lookup)
	if o.ControlPlane {
		o.ManifestURLs, urlsErr = manifestURLs(file, in.Lookup)
		var own []talos.Manifest
		own, manifestsErr = Manifests(file, in.Lookup)
		o.InlineManifests = slices.Concat(in.Manifests, own)
	}
	if err := errors.Join(installerErr, servicesErr, patchesErr, urlsErr, manifestsErr); err != nil {
		return talos.Config{}, err
	}

	config, err := talos.NewConfig(in.Secrets, o)
	if err == nil {
		err = check(file, node, in.Host, config, o)
	}
	if err != nil {
		return talos.Config{}, err
	}
	return config, nil
}

func options(file *spec.Resolved, node spec.Node, in Inputs) talos.ConfigOptions {
	k, held := file.Kubernetes, in.Kubernetes
	version := func(held string) string { return cmp.Or(spec.Version(held), k.Version).Bare() }
	subnets := nodeSubnets(file, node)
	o := talos.ConfigOptions{
		Cluster:      file.Name,
		Endpoint:     k.Endpoint.URL(),
		TalosVersion: cmp.Or(in.TalosVersion, node.Talos.Version.String()),
		Kubernetes: talos.KubernetesVersions{
			APIServer:         version(held.APIServer),
			ControllerManager: version(held.ControllerManager),
			Scheduler:         version(held.Scheduler),
			Proxy:             version(held.Proxy),
			Kubelet:           version(held.Kubelet),
		},
		ControlPlane: node.Role == spec.ControlPlane,
		Hostname:     node.Name,
		InstallDisk:  file.Talos.InstallDisk,
		Nameservers:  node.Nameservers,

		APIServerPort:  k.Endpoint.LocalPort(),
		PodSubnets:     prefixes(k.PodSubnets),
		ServiceSubnets: prefixes(k.ServiceSubnets),
		DNSDomain:      k.DNSDomain,
		// Where nodes meet on one network of several, etcd's members must too.
		KubeletSubnets: subnets,
		EtcdSubnets:    subnets,

		RegisterWithFQDN:        strings.Contains(node.Name, "."),
		ScheduleOnControlPlanes: k.ScheduleOnControlPlanes,
		Labels:                  labels(file, node, in),

		NoCNI:                    in.Addons.NoCNI,
		NoKubeProxy:              in.Addons.NoKubeProxy,
		KubePrismPort:            in.Addons.KubePrismPort,
		NoDNSForwarding:          in.Addons.NoDNSForwarding,
		ExternalCloudProvider:    in.Addons.ExternalCloudProvider,
		CloudProviderManifests:   in.Addons.CloudProviderManifests,
		RotateServerCertificates: in.Addons.RotateServerCertificates,
		TalosAPIRoles:            in.Addons.TalosAPIRoles,
		TalosAPINamespaces:       in.Addons.TalosAPINamespaces,
	}
	if !in.Addons.OwnPodRanges {
		o.PodRanges = len(file.Nodes)
	}
	if factory, err := talos.NewFactory(file.Talos.FactoryURL); err == nil && node.Talos.Installer == "" {
		o.PlainHTTPRegistry = factory.PlainHTTPRegistry()
	}
	if o.ControlPlane {
		o.SANs = k.CertSANs
	}
	// Resolve has checked the VIP, so only an empty one fails to parse.
	o.VIP, _ = netip.ParseAddr(k.Endpoint.VIP)
	if oidc := k.OIDC; oidc != nil {
		o.OIDC = &talos.OIDC{
			IssuerURL: oidc.IssuerURL, ClientID: oidc.ClientID,
			UsernameClaim: oidc.UsernameClaim, UsernamePrefix: oidc.UsernamePrefix,
			GroupsClaim: oidc.GroupsClaim, GroupsPrefix: oidc.GroupsPrefix,
		}
	}
	for _, taint := range node.Taints {
		o.Taints = append(o.Taints, talos.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
	}
	return o
}

// nodeSubnets returns where the kubelet and etcd take their addresses. Left to
// itself Talos takes the lowest of any card, which may be on a storage network.
func nodeSubnets(file *spec.Resolved, node spec.Node) []string {
	if len(file.Kubernetes.NodeSubnets) > 0 || len(node.NICs) < 2 || node.NICs[0].DHCP4 || node.NICs[0].DHCP6 {
		return file.Kubernetes.NodeSubnets
	}
	var subnets []string
	for _, address := range node.NICs[0].Addresses {
		subnets = append(subnets, address.Masked().String())
	}
	return subnets
}

// labels leaves out those that a worker may not give itself. They reach its Node
// through the Kubernetes API.
func labels(file *spec.Resolved, node spec.Node, in Inputs) map[string]string {
	all := map[string]string{}
	if in.Addons.TopologyLabels {
		all = csi.NodeLabels{Region: file.Proxmox.Region, Zone: in.Host}.Map()
	}
	maps.Copy(all, in.Addons.NodeLabels)
	maps.Copy(all, node.Labels)
	if node.Role != spec.ControlPlane {
		maps.DeleteFunc(all, func(key, _ string) bool { return !talos.WorkerMaySetLabel(key) })
	}
	return all
}

func extensionServices(file *spec.Resolved, node spec.Node, lookup spec.Lookup) ([]talos.ExtensionService, error) {
	var services []talos.ExtensionService
	var errs []error
	for _, service := range node.ExtensionServices {
		resolve := func(refs map[string]spec.SecretSource) map[string]string {
			values := map[string]string{}
			for _, key := range slices.Sorted(maps.Keys(refs)) {
				var err error
				if values[key], err = refs[key].Resolve(lookup); err != nil {
					errs = append(errs, file.Problem("spec.talos.extensionServices", "%s of the service %s: %v", key, service.Name, err))
				}
			}
			return values
		}
		environment := map[string]string{}
		e := &expander{variables: file.Variables, lookup: lookup}
		for _, name := range slices.Sorted(maps.Keys(service.Environment)) {
			environment[name] = e.text(service.Environment[name], place{keys: []string{name}})
		}
		if err := e.err(); err != nil {
			errs = append(errs, file.Problem("spec.talos.extensionServices", "the service %s: %v", service.Name, err))
		}
		maps.Copy(environment, resolve(service.SecretEnvironment))
		services = append(services, talos.ExtensionService{Name: service.Name, Environment: environment, Files: resolve(service.Files)})
	}
	return services, errors.Join(errs...)
}

func manifestURLs(file *spec.Resolved, lookup spec.Lookup) (urls []string, _ error) {
	e := &expander{variables: file.Variables, lookup: lookup}
	for _, url := range file.Kubernetes.ExtraManifests {
		urls = append(urls, e.text(url, place{keys: []string{"extraManifests"}}))
	}
	if err := e.err(); err != nil {
		return nil, file.Problem("spec.kubernetes.extraManifests", "%v", err)
	}
	return urls, nil
}

func patches(file *spec.Resolved, node spec.Node, lookup spec.Lookup) ([]talos.Patch, error) {
	var all []talos.Patch
	var errs []error
	for _, patch := range node.Patches {
		in, err := readInput(file, lookup, patch.Read, patch.File)
		if err != nil {
			errs = append(errs, file.Problem(patch.Field, "%v", err))
		}
		name := patch.Field
		if at := file.Problem(patch.Field, "where"); at.Line > 0 {
			name = fmt.Sprintf("%s (%s:%d)", patch.Field, at.File, at.Line)
		}
		all = append(all, talos.Patch{Name: cmp.Or(patch.File, name), YAML: in.yaml})
	}
	return all, errors.Join(errs...)
}

// prefixes parses subnets that Resolve has checked.
func prefixes(subnets []string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, subnet := range subnets {
		prefix, _ := netip.ParsePrefix(subnet)
		parsed = append(parsed, prefix)
	}
	return parsed
}
