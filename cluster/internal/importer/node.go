package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

const notOnNewVM = "it stays, but a new VM does not get it"

// inFields matches the options of a VM that have fields of their own.
var inFields = regexp.MustCompile(`^(cores|sockets|cpu|memory|onboot|scsihw|tags|net\d+)$`)

func (d *draft) describeNode(n *node) error {
	vm, m := n.VM.Next(), &n.machine
	m.CPU, m.Memory = vm.Cores*vm.Sockets, spec.Size(vm.Memory)
	m.VM.ResourcePool = d.resourcePools[vm.Ref.VMID]
	if cpu := strings.TrimPrefix(vm.Options["cpu"], "cputype="); cpu != "x86-64-v2-AES" && vm.CPUType != "kvm64" {
		m.VM.CPUType = cpu
	}
	switch controller := vm.Options["scsihw"]; controller {
	case "virtio-scsi-single":
	case "virtio-scsi-pci":
		m.VM.SCSIController = controller
	default:
		d.note(n.name, "the SCSI controller %s stays, though the CSI driver needs VirtIO's, which a new VM gets", cmp.Or(controller, "lsi"))
	}
	if vm.Options["onboot"] != "1" {
		m.VM.OnBoot = new(false)
	}
	for _, tag := range vm.Tags {
		if tag = strings.ToLower(tag); !strings.HasPrefix(tag, desired.TagPrefix) {
			m.Tags = append(m.Tags, placeholder(tag, n.name, ""))
		}
	}
	slices.Sort(m.Tags)
	if err := cmp.Or(d.describeDisks(n, vm), d.describeNetworks(n, vm)); err != nil {
		return err
	}
	d.describeOptions(n, vm)
	d.describeImage(n)
	describeLabels(n)
	d.dropRefused(n)
	return nil
}

func placeholder(value, node, host string) string {
	switch {
	case value == node:
		return "{node}"
	case value == host && host != "":
		return "{host}"
	}
	return value
}

func (d *draft) describeDisks(n *node, vm *proxmox.VM) error {
	disks := adopted.Disks(vm)
	if len(disks) == 0 {
		return errors.New("it has no disk of its own")
	}
	for i, disk := range disks {
		own := spec.Disk{Storage: disk.Storage, Size: (spec.Size(disk.Size) + spec.GiB - 1) / spec.GiB * spec.GiB, Options: optionsOf(disk.Properties)}
		if path.Ext(disk.Volume.Name()) == ".qcow2" {
			own.Format = "qcow2"
		}
		if own.Options["backup"] == "0" {
			own.Backup = new(false)
		}
		maps.DeleteFunc(own.Options, func(name, _ string) bool {
			return name == "backup" || name == "format" || slices.Contains(adopted.SCSIOnly, name)
		})
		if i == 0 {
			n.machine.Disk = own
		} else {
			n.machine.ExtraDisks = append(n.machine.ExtraDisks, own)
		}
	}
	if adopted.Repairs(vm, disks[0].Slot)["boot"] != "" {
		d.note(n.name, "an ISO comes before the disk in the boot order, and may halt the next boot; kubepve puts the disk first before it reboots the node")
	}
	return nil
}

func optionsOf(properties proxmox.Properties) map[string]string {
	options := map[string]string{}
	maps.Copy(options, properties)
	maps.DeleteFunc(options, adopted.IsDefault)
	return options
}

func (d *draft) describeNetworks(n *node, vm *proxmox.VM) error {
	for i, nic := range vm.NICs {
		if nic.Slot != "net"+strconv.Itoa(i) || i >= len(n.Network.Links) {
			d.note(n.name, "the card %s comes after a gap; %s", nic.Slot, notOnNewVM)
			continue
		}
		link := n.Network.Links[i]
		network, own := spec.Network{Bridge: nic.Bridge, Options: optionsOf(nic.Properties)}, spec.NodeNetwork{MAC: strings.ToLower(nic.MAC)}
		if nic.VLAN != 0 {
			network.VLAN = new(nic.VLAN)
		}
		if nic.MTU > 1 {
			network.MTU = nic.MTU
		}
		if nic.Firewall {
			network.Options["firewall"] = "1"
		}
		for _, address := range link.Addresses {
			own.Addresses, d.taken = append(own.Addresses, address.String()), append(d.taken, address.Addr())
			if link.DHCP4 && address.Addr().Is4() {
				network.DHCP4 = new(true)
			}
		}
		for _, gateway := range link.Gateways {
			network.Gateways, d.taken = append(network.Gateways, gateway.String()), append(d.taken, gateway)
		}
		if link.DHCP6 {
			network.DHCP6 = new(true)
		}
		n.machine.Networks, n.networks = append(n.machine.Networks, network), append(n.networks, own)
	}
	if len(n.networks) == 0 {
		return errors.New("it has no net0, on which kubepve reaches a node")
	}
	d.taken = append(d.taken, n.Address)
	if len(n.Network.More) > 0 {
		d.note(n.name, "the file cannot express these settings of the links: %s; they stay, but a new VM does not get them", state.List(n.Network.More))
	}
	if strings.Contains(vm.Options["cicustom"], "network=") && len(n.networks[0].Addresses) == 0 {
		d.note(n.name, "the network comes from a snippet, which Proxmox's API does not show; a new VM asks DHCP, unless you add its addresses to the file before you adopt")
	}
	// The field makes a ResolverConfig, beside which Talos allows no search domain in the main document.
	if n.Config.At("machine.network.searchDomains") == nil && n.Config.At("machine.network.disableSearchDomain") == nil {
		if n.machine.Nameservers = n.Config.Nameservers(); n.machine.Nameservers == nil && adopted.HasCloudInit(vm) && len(n.Config.Kinds("ResolverConfig")) == 0 {
			n.machine.Nameservers = strings.FieldsFunc(vm.Options["nameserver"], func(r rune) bool { return strings.ContainsRune(" ,;", r) })
		}
	}
	return nil
}

func (d *draft) describeOptions(n *node, vm *proxmox.VM) {
	options := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(vm.Options)) {
		drive, isDrive := vm.Disk(key)
		switch {
		case inFields.MatchString(key) || adopted.Incidental(vm, key):
		case key == "efidisk0" || key == "tpmstate0":
			options[key] = proxmox.Disk{Storage: drive.Storage, Size: 1 << 30, Properties: drive.Properties}.String()
		case !isDrive:
			options[key] = vm.Options[key]
		case strings.Contains(drive.Volume.Name(), "-pvc-") || slices.ContainsFunc(adopted.Disks(vm), func(own proxmox.Disk) bool { return own.Slot == key }):
		case drive.Volume.Owner() == vm.Ref.VMID:
			d.note(n.name, "the detached disk %s is not in the file; kubepve does not delete the VM while that disk is its own", key)
		default:
			d.note(n.name, "the disk in %s is not the VM's own; %s", key, notOnNewVM)
		}
	}
	n.machine.VM.Options = options
}

// dropRefused leaves out the options that a file may not have, such as those that only root can set.
func (d *draft) dropRefused(n *node) {
	options := map[string]map[string]string{"vm": n.machine.VM.Options, "disk": n.machine.Disk.Options}
	for i, disk := range n.machine.ExtraDisks {
		options[fmt.Sprintf("extraDisks[%d]", i)] = disk.Options
	}
	for i, network := range n.machine.Networks {
		options[fmt.Sprintf("networks[%d]", i)] = network.Options
	}
	trial := d.file
	trial.Spec.Nodes = []spec.SingleNode{{Name: "trial", Role: n.role, Machine: n.machine}}
	_, err := trial.Resolve()
	refusal, refused := errors.AsType[*spec.Error](err)
	if !refused {
		return
	}
	for _, problem := range refusal.Problems {
		if owner, key, isOption := strings.Cut(strings.TrimPrefix(problem.Field, "spec.nodes[0]."), ".options."); isOption {
			delete(options[owner], key)
			d.note(n.name, "the %s option %s is not in the file (%s); %s", owner, key, problem.Message, notOnNewVM)
		}
	}
}

func (d *draft) describeImage(n *node) {
	running := n.Talos.Image
	n.image.Version = spec.Version(running.Version)
	built := n.Installation.Schematic
	if built != nil && slices.ContainsFunc(built.KernelArgs, isSecretArgument) {
		built = nil
		d.note(n.name, "a kernel argument may be a secret, so the file has only the schematic's ID, for which the factory gives anyone the image")
	}
	switch {
	case built != nil && (len(built.KernelArgs) == 0 || !strings.HasPrefix(running.Version, "v1.11.")):
		n.image.Extensions = slices.Sorted(slices.Values(lists.Filter(built.Extensions, func(name string) bool { return name != talos.GuestAgent })))
		n.image.KernelArgs = built.KernelArgs
	case running.Schematic != "":
		n.image.Schematic = running.Schematic
		if !slices.Contains(n.Talos.Extensions, path.Base(talos.GuestAgent)) {
			d.note(n.name, "the schematic has no guest agent, so a new VM is found only at a static address")
		}
	default:
		image := n.Talos.Config.InstallerImage()
		n.image.Installer = image[:max(strings.LastIndex(image, ":"), 0)]
		d.note(n.name, "the image is not from a factory; a new VM works with the installer %s only if that is built for nocloud", n.image.Installer)
	}
	if n.Installation.SecureBoot {
		d.note(n.name, "Secure Boot stays through upgrades, but a new VM boots without it")
	}
}

func isSecretArgument(argument string) bool {
	return mayBeSecret([]string{"extraKernelArgs"}, adopted.Scalar(argument))
}

func describeLabels(n *node) {
	labels, given := map[string]string{}, n.Talos.Config.Labels()
	for key, value := range given {
		generated := key == "node.kubernetes.io/exclude-from-external-load-balancers" && n.role == spec.ControlPlane
		if !generated {
			labels[key] = placeholder(value, n.name, n.VM.Ref.Host)
		}
	}
	// A worker may not give itself a role, so somebody has set it through the API.
	for key, value := range n.Kube.Labels {
		if n.role == spec.Worker && strings.HasPrefix(key, "node-role.kubernetes.io/") {
			labels[key] = value
		}
	}
	n.machine.Labels = labels
}

// describeServices makes fields of the extension services that every node has alike, but for its own name.
func (d *draft) describeServices() {
	for _, document := range d.nodes[0].Config.Kinds("ExtensionServiceConfig") {
		name := adopted.Text(document, "name")
		variables := environmentOf(d.nodes[0], name)
		if variables == nil || slices.ContainsFunc(d.nodes, func(n *node) bool { return !maps.Equal(environmentOf(n, name), variables) }) {
			continue
		}
		service := spec.ExtensionService{Name: name, Environment: map[string]string{}, SecretEnvironment: map[string]spec.SecretSource{}}
		for key, value := range variables {
			if value == "" || strings.Contains(value, "{node}") || harmless.MatchString(value) && !mayBeSecret([]string{key}, adopted.Scalar(value)) {
				service.Environment[key] = value
				continue
			}
			file := path.Join(secretsDir, dnsLabel(name)+"."+key)
			service.SecretEnvironment[key], d.files[file] = spec.SecretSource{File: file}, []byte(value+"\n")
		}
		d.file.Spec.Talos.ExtensionServices = append(d.file.Spec.Talos.ExtensionServices, service)
	}
}

// harmless matches a switch, or a list of IPv4 addresses. Any other value may be a secret, whatever its name.
var harmless = regexp.MustCompile(`^(true|false|0|1|(\d+(\.\d+){3}([/:]\d+)?,?)+)$`)

var plainVariable = regexp.MustCompile(`^([A-Za-z_]\w*)=([^{}\s]([^{}\n]*[^{}\s])?|)$`)

// environmentOf returns nil unless a node has the service, with only what the field can say.
func environmentOf(n *node, service string) map[string]string {
	document := lists.Find(n.Config.Kinds("ExtensionServiceConfig"), func(d *yaml.Node) bool { return adopted.Text(d, "name") == service })
	if document == nil || adopted.Get(document, "configFiles") != nil {
		return nil
	}
	variables := map[string]string{}
	for _, text := range adopted.Texts(document, "environment") {
		match := plainVariable.FindStringSubmatch(text)
		if match == nil {
			return nil
		}
		if variables[match[1]] = match[2]; !mayBeSecret(match[1:2], adopted.Scalar(match[2])) {
			variables[match[1]] = strings.ReplaceAll(match[2], n.name, "{node}")
		}
	}
	return variables
}
