package spec_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

func csiFile(sections ...string) string {
	return "apiVersion: kubepve.dev/v1alpha1\nkind: ProxmoxCSI\nmetadata: {name: lab}\nspec:\n  " +
		strings.Join(append(sections, "proxmox: {region: dc1}"), "\n  ") + "\n"
}

func talos(fields string) string { return "talos: {version: 1.13.9, " + fields + "}" }

func kubernetes(fields string) string {
	return "kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}, " + fields + "}"
}

func endpoint(fields string) string {
	return "kubernetes: {version: 1.34.3, endpoint: {" + fields + "}}"
}

func addresses(list string) string {
	return workers("count: 2, networks: [{addresses: [" + list + "]}]")
}

// Each fault is on line 5.
var faults = []struct{ file, want string }{
	{clusterFile("proxmox: {endpoints: [http://pve1]}"), "spec.proxmox.endpoints[0]: "},
	{clusterFile("proxmox: {endpoints: [pve1, 'https://pve1:8006']}"), "is already used by spec.proxmox.endpoints[0]"},
	{clusterFile("proxmox: {endpoints: ['https://root:marker@pve1']}"), "must not hold credentials"},
	{clusterFile("proxmox: {token: 'root@pam!a=marker'}"), "spec.proxmox.token: want a mapping with fields such as env or file"},
	{clusterFile("proxmox: {token: {env: 'root@pam!a=marker'}}"), "want the name of an environment variable"},
	{clusterFile("proxmox: {token: {env: A, file: b}}"), "not both"},
	{clusterFile("proxmox: {token: {}}"), "names no secret"},
	{clusterFile("proxmox: {region: a/b}"), "spec.proxmox.region: want a label value"},
	{clusterFile("proxmox: {vmids: {from: 50}}"), "must be from 100"},
	{clusterFile("proxmox: {vmids: {from: 200, to: 201}}"), "holds 2 IDs, but there are 3 nodes"},
	{clusterFile("secrets: {age: {identity: {env: A}, recipients: [AGE-SECRET-KEY-marker]}}"), "want a public key"},
	{clusterFile("timeouts: {boot: 10}"), "10 has no unit"},
	{clusterFile("timeouts: {boot: 0s}"), "leave it out for the default, 10m"},
	{clusterFile("rollout: {maxUnavailable: -1}"), "must not be negative"},

	{clusterFile("talos: {version: 1.10.3}"), "Talos 1.10 is not supported; use 1.11 to 1.14"},
	{clusterFile("talos: {version: v1.13}"), "needs all three numbers"},
	{clusterFile("talos:"), "spec.talos: has no value; write {}, or remove it"},
	{clusterFile("talos: {}"), "spec.talos.version: is required"},
	{clusterFile(talos("extensions: [tailscale]")), "such as siderolabs/tailscale"},
	{clusterFile(talos("extensions: [a/b], schematic: " + strings.Repeat("a", 64))), "give either it or them"},
	{clusterFile("talos: {version: 1.11.6, kernelArgs: [quiet]}"), "set machine.install.extraKernelArgs in a patch"},
	{clusterFile(talos("iso: talos.iso")), "such as local:iso/talos.iso"},
	{clusterFile(talos("installer: 'example.com/installer:v1.13.9'")), "without a tag"},
	{clusterFile(talos("installer: ghcr.io/siderolabs/installer")), "bare-metal installer"},
	{clusterFile(talos("installDisk: /dev/sda")), "would be a CSI volume"},
	{clusterFile(talos("patches: [7]")), "want a patch"},
	{clusterFile(talos(`patches: ["a: b\n\tc: d\n"]`)), "on line 2 of this text: the line is indented with a tab"},
	{clusterFile(talos("extensionServices: [{name: a, environment: {A: b}, secretEnvironment: {A: {env: A}}}]")), "is also under environment"},
	{clusterFile(talos("extensionServices: [{name: a, files: {key: {file: key}}}]")), "absolute path"},

	{clusterFile(endpoint("")), "set vip to an unused address"},
	{clusterFile(endpoint("host: 'https://a:6443'")), "with no scheme or port"},
	{clusterFile(endpoint("host: a, port: 70000")), "must be from 1 to 65535"},
	{clusterFile(endpoint("host: a.example.net, dns: {zone: example.com, custom: true}")), "must be a name in the zone example.com"},
	{clusterFile(endpoint("host: a.example.com, dns: {custom: true}")), "unless spec.domain is set"},
	{clusterFile(endpoint("host: a.example.com, dns: {zone: example.com}")), "exactly one of"},
	{clusterFile(endpoint("host: a.example.com, dns: {zone: example.com, ttl: 5s, digitalOcean: {token: {env: A}}}")), "at least 30s"},
	{clusterFile(kubernetes("podSubnets: [10.244.0.1/16]")), "write 10.244.0.0/16"},
	{clusterFile(kubernetes("podSubnets: [10.0.0.0/8]")), "overlaps podSubnets"},
	{clusterFile(kubernetes("podSubnets: [10.244.0.0/16, 'fd00::/56']")), "must have the IP families of podSubnets"},
	{clusterFile(kubernetes("oidc: {issuerURL: 'http://a', clientID: b}")), "begins with https://"},
	{clusterFile(kubernetes("oidc: {issuerURL: 'https://a', clientID: b, adminGroups: [c]}")), "needs groupsClaim"},
	{clusterFile(kubernetes("inlineManifests: [{name: a}]")), "set either contents or file"},
	{clusterFile(kubernetes("inlineManifests: [{name: a, file: a}, {name: a, file: b}]")), `"a" is already used`},

	{clusterFile("pools: [{name: w, count: 1}]"), "no control plane"},
	{clusterFile("pools: [{name: cp, role: controlplane, count: three}]"), "want a whole number"},
	{clusterFile("pools: [{name: cp, role: control-plane, count: 1}]"), "did you mean controlplane?"},
	{clusterFile("nodes: [{name: w}]"), `"w" is already used by spec.pools[1].name`},
	{clusterFile("nodes: [{name: w-1}]"), "would both be named lab-w-1"},
	{clusterFile("nodes: [{name: Big_One}]"), "spec.nodes[0].name: want at most 63 lower-case"},
	{clusterFile(workers("cpu: 1")), "spec.pools[1].count: is required"},
	{clusterFile(workers("count: 9000000000000")), "limit of 5000 nodes"},
	{clusterFile("defaults: {namePattern: '{cluster}-{pool}'}"), "spec.defaults.namePattern: node 1 of w and node 2 of w would both be named lab-w"},
	{clusterFile("defaults: {namePattern: '{pool}-{host}-{index}'}"), "{host} is no placeholder here"},
	{clusterFile("defaults: {namePattern: '{pool}{index}-{domain}'}"), "{domain} needs spec.domain"},
	{clusterFile("defaults: {namePattern: '{pool}_{index}'}"), `gives the name "cp_1"`},
	{clusterFile("defaults: {cpu: 0}"), "leave it out for the default, 2"},
	{clusterFile("defaults: {memory: 4.1Gi}"), "write 4199Mi"},
	{clusterFile("defaults: {disk: {size: 0}}"), "leave it out for the default, 32Gi"},
	{clusterFile("defaults: {disk: {size: 20.5Gi}}"), "write 21Gi"},
	{clusterFile("defaults: {disk: {options: {cache: 'none,size=1'}}}"), "must not hold a comma"},
	{clusterFile("defaults: {extraDisks: [{storage: zfs}]}"), "spec.defaults.extraDisks[0].size: is required"},
	{clusterFile("defaults: {tags: ['env=dev']}"), "want a Proxmox tag"},
	{clusterFile("defaults: {labels: {a: b c}}"), "want a label value"},
	{clusterFile("defaults: {labels: {a/b/c: d}}"), "the key must be a Kubernetes key"},
	{clusterFile(workers("count: 2, labels: {" + csi.LabelAttachmentLimit + ": 40}")), "room for 1 to 29 volumes"},
	{clusterFile(workers("count: 2, overrides: [{index: 1, labels: {" + csi.LabelAttachmentLimit + ": 0}}]")), "room for 1 to 29 volumes"},
	{clusterFile("defaults: {vm: {cpuType: kvm64}}"), "Talos halts on kvm64"},
	{clusterFile("defaults: {extraDisks: [{size: 64Gi, options: {ssd: '1'}}]}"), "no such Proxmox option as ssd"},
	{clusterFile("defaults: {disk: {options: {cache: fast}}}"), "want none, writethrough"},
	{clusterFile("defaults: {disk: {options: {cache: writeback, aio: native}}}"), "needs the cache mode none"},
	{clusterFile("defaults: {disk: {options: {snapshot: true}}}"), "would be lost"},
	{clusterFile("defaults: {networks: [{options: {queues: 65}}]}"), "queues can be at most 64"},
	{clusterFile("defaults: {networks: [{options: {link_down: true}}]}"), "on its first interface"},
	{clusterFile("defaults: {vm: {options: {nmua: true}}}"), "did you mean numa?"},
	{clusterFile("defaults: {vm: {options: {usb14: spice}}}"), "no such Proxmox option as usb14"},
	{clusterFile("defaults: {vm: {options: {cpuunits: 20000}}}"), "at most 10000"},
	{clusterFile("defaults: {vm: {options: {tablet: maybe}}}"), "want true or false"},
	{clusterFile("defaults: {vm: {options: {vga: 'std,memory=2'}}}"), "at least 4 for memory"},
	{clusterFile("defaults: {vm: {options: {hostpci0: 'mapping=gpu,pcie=1'}}}"), "machine: q35"},
	{clusterFile("defaults: {vm: {options: {sshkeys: a}}}"), "no cloud-init drive"},
	{clusterFile("defaults: {vm: {options: {reboot: false}}}"), "would stay off"},
	{clusterFile("defaults: {vm: {options: {balloon: 8192}}}"), "more than the memory"},
	{clusterFile("pools: [{name: cp, role: controlplane, count: 1}, {name: w, count: 1, vm: {options: {hotplug: network}}}]"), "must include disk"},
	{clusterFile("pools: [{name: cp, role: controlplane, count: 1}, {name: w, count: 1, vm: {options: {protection: true}}}]"), "refuse to detach"},
	{clusterFile("kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}, serviceSubnets: [192.0.2.0/24]}"), "192.0.2.10 lies in 192.0.2.0/24"},
	{clusterFile(talos("installDisk: /dev/vdb")), "only from its first disk"},
	{clusterFile("defaults: {vm: {options: {scsi3: a}}}"), "belong to the CSI driver"},
	{clusterFile("defaults: {vm: {options: {cores: 4}}}"), "use cpu"},
	{clusterFile("defaults: {vm: {options: {args: a}}}"), "only root@pam"},
	{clusterFile("defaults: {vm: {options: {hugepages: any}}}"), "only root@pam"},
	{clusterFile("defaults: {vm: {options: {hostpci0: '0000:01:00,pcie=1'}}}"), "write mapping=NAME"},
	{clusterFile("defaults: {vm: {options: {hostpci0: 'host=01:00,mapping=gpu'}}}"), "write mapping=NAME"},
	{clusterFile("defaults: {vm: {options: {hostpci0: 'mapping=gpu,romfile=a.bin'}}}"), "cannot have a romfile"},
	{clusterFile("defaults: {vm: {options: {usb1: 'host=1a86:7523'}}}"), "write mapping=NAME"},
	{clusterFile("defaults: {vm: {options: {serial0: /dev/ttyS0}}}"), "can only be socket"},

	{clusterFile("defaults: {networks: [{vlan: 5000}]}"), "must be from 0 to 4094"},
	{clusterFile("defaults: {networks: [{addresses: [192.0.2.20-192.0.2.29/24]}]}"), "a range of its own"},
	{clusterFile(workers("count: 2, networks: [{mac: '02:00:00:00:00:01'}]")), "only for a single node"},
	{clusterFile(workers("count: 1, networks: [{mac: '01:00:00:00:00:01'}]")), "unicast"},
	{clusterFile(workers("count: 1, networks: [{mac: '02:00:00:00:00:01'}, {mac: '02-00-00-00-00-01'}]")), "already used"},
	{clusterFile(addresses("192.0.2.20")), "want an address and its prefix length"},
	{clusterFile(addresses("192.0.2.20/24")), "has no address for node 2"},
	{clusterFile(addresses("192.0.2.0/24")), "the subnet's own address"},
	{clusterFile(addresses("192.0.2.200-192.0.2.255/24")), "broadcast"},
	{clusterFile(addresses("192.0.2.29-192.0.2.20/24")), "ends before it begins"},
	{clusterFile(addresses("192.0.2.20-198.51.100.2/24")), "outside the subnet"},
	{clusterFile(addresses("192.0.2.5-192.0.2.15/24")), "holds the VIP"},
	{clusterFile(addresses("10.100.0.5-10.100.0.15/24")), "which Kubernetes uses"},
	{clusterFile(addresses("192.0.2.20-192.0.2.29/24, 192.0.2.30-192.0.2.39/24")), "second entry of its IP family"},
	{clusterFile(addresses("192.0.2.1-192.0.2.9/24"), "defaults: {networks: [{gateways: [192.0.2.1]}]}"), "holds the gateway"},
	{clusterFile("nodes: [{name: a, networks: [{addresses: [192.0.2.29/24]}]}]", addresses("192.0.2.20-192.0.2.29/24")), "overlaps spec.pools[1].networks[0].addresses[0]"},
	{clusterFile(endpoint("vip: 192.0.2.10"), "nodes: [{name: a, role: controlplane, networks: [{addresses: [198.51.100.2/24]}]}]"), "must be in 198.51.100.0/24"},

	{clusterFile("placement: {tolerateHostFailures: 2}"), "must be from 0 to 1"},
	{clusterFile("placement: {cpuOvercommit: 0}"), "leave it out for the default, 4"},
	{clusterFile("placement: {hosts: [{name: a}, {name: a}]}"), "already used"},
	{clusterFile(workers("count: 1, placement: {maxPerDomain: {rack: 1}}")), `no host has the label "rack"`},
	{clusterFile(workers("count: 1, placement: {antiAffinity: [cps]}")), "did you mean cp?"},
	{clusterFile(workers("count: 1, placement: {antiAffinity: [w]}")), "use maxPerHost"},
	{clusterFile(workers("count: 1, placement: {affinity: [cp], antiAffinity: [cp]}")), "also under affinity"},

	{clusterFile("addons: {csi: {delivery: url}}"), "spec.addons.csi.url: is required"},
	{clusterFile("addons: {csi: {url: 'https://a/b'}}"), "only with delivery: url"},
	{clusterFile("addons: {talosCCM: {chart: {path: a, repository: 'oci://b'}}}"), "not both"},
	{clusterFile("addons: {cilium: {chart: {version: ^1.19}}}"), "an exact version"},
	{clusterFile("addons: {cilium: {hubble: {ui: true}}}"), "needs relay"},
	{clusterFile("addons: {cilium: {hubble: {certSchedule: daily}}}"), "cron schedule"},
	{clusterFile("addons: {cilium: {nativeRoutingCIDRs: [10.0.0.0/8]}}"), "only with routing: native"},
	{clusterFile("storageClasses: [{name: a, storage: lvm, default: true}, {name: b, storage: lvm, default: true}]"), "a is already the default"},
	{clusterFile("storageClasses: [{name: a, storage: lvm, encrypted: true}]"), "needs spec.encryption"},

	{strings.Replace(csiFile(), "region: dc1", "endpoints: [pve1]", 1), "spec.proxmox.region: is required"},
	{csiFile("delivery: inline"), "use helm or external"},
	{csiFile("attachmentLimit: 30"), "only 29 slots"},
	{csiFile("driverToken: {create: true, existingSecret: a}"), "only one of"},
	{csiFile("controller: {resources: {limits: {memory: 128}}}"), "128 has no unit"},
	{csiFile("controller: {resources: {limits: {mem: 128Mi}}}"), "unknown resource"},
	{csiFile("nodeLabels: {" + csi.LabelAttachmentLimit + ": '30'}"), "room for 1 to 29 volumes"},
	{csiFile("nodeLabels: {a: '{pool}'}"), "there are {host} {node} {region}"},
	{csiFile("nodeLabels: {topology.kubernetes.io/zone: rack1}"), "follows the node's VM"},
	{csiFile("snapshots: {keepWithin: 7d, image: i, sshSecret: s, pushgateway: 'https://u:p@example.com'}"), "for all to read"},
	{csiFile("snapshots: {keepWithin: 7d, image: i, schedule: '0 25 * * *'}"), "above maximum (23): 25; the fields are minute, hour,"},
	{csiFile("snapshots: {keepWithin: 7d, image: i, schedule: 'TZ=UTC'}"), "a cron schedule of five fields"},
	{csiFile("snapshots: {image: i, keepWithin: 6m}"), "keepWithin: m could mean minutes or months"},
	{csiFile("snapshots: {image: i, keepLast: 1, keepUndoWithin: 6m}"), "keepUndoWithin: m could mean minutes or months"},
	{csiFile("snapshots: {image: i, keepLast: 1, namespaces: []}"), "namespaces: is empty"},
	{csiFile("snapshots: {image: i, keepLast: 1, timeZone: Europe/Berln}"), "want a time zone"},
	{csiFile("snapshots: {image: i, keepLast: 1, schedules: [{keepLast: 2}]}"), "would be ignored"},
	{csiFile("snapshots: {image: i, schedules: [{keepLast: 1}, {keepLast: 2}]}"), "is already used by spec.snapshots.schedules[0]"},
	{csiFile("snapshots: {image: i, schedules: [{name: undo, keepLast: 1}]}"), "its first word"},
	{csiFile("backups: {image: i, keepLast: 1}"), "spec.backups.repository: is required"},
	{csiFile("backups: {keepLast: 1, repository: 's3://b'}"), "spec.backups.image: is required"},
	{csiFile("backups: {image: i, keepLast: 1, repository: /srv/b}"), "would vanish with the CronJob's pod"},
	{csiFile("backups: {image: i, keepLast: 1, repository: /usr/b, repositoryClaim: nfs}"), "cannot be mounted"},
	{csiFile("backups: {image: i, keepLast: 1, repository: 's3://b', repositoryClaim: nfs}"), "only a repository that is a directory"},
	{csiFile("backups: {image: i, keepLast: 1, repository: 's3://key:pw@b'}"), "takes no password or key"},
	{csiFile("backups: {image: i, keepLast: 1, repository: 's3://b', deadline: 5s}"), "at least a minute"},
	{csiFile("backups: {image: i, repository: 's3://b', schedules: [{keepLast: 1, keepUndoLast: 1}]}"), "spec.backups.schedules[0]: a repository has no undo copies"},
	{csiFile("snapshots: {keepWithin: 7d}"), "spec.snapshots.image: is required"},
	{csiFile("encryption: {secret: {name: '${pvc.name}'}, externalSecret: {store: a, key: b}}"), "cannot be templates"},
	{csiFile("function: {claims: [{matchLabels: , storageClass: a}]}"), "matchLabels: has no value"},
	{csiFile("function: {claims: [{names: [a, 'data-['], storageClass: a}]}"), `names[1]: "data-[" is not a name, or a pattern`},
	{csiFile("function: {claims: [{namespaces: [''], storageClass: a}]}"), `namespaces[0]: "" is not a name`},
	{csiFile("function: {claims: [{names: [a]}]}"), "changes nothing"},
	{csiFile("function: {claims: [{autoResize: {limit: 1Ti, increase: 20}}]}"), "20 has no unit; write 20Gi or 20Mi; a percentage"},
	{csiFile("function: {claims: [{autoResize: {limit: 1Ti, increase: 0Gi}}]}"), "must not be zero"},
	{csiFile("function: {claims: [{autoResize: {limit: 1Ti, threshold: 100.5%}}]}"), "a percentage up to 100%"},
}

func TestEachFaultGetsOneMessageAtItsLine(t *testing.T) {
	for _, c := range faults {
		_, err := spec.Parse("lab.yaml", []byte(c.file))
		list, ok := errors.AsType[*spec.Error](err)
		if !ok || len(list.Problems) != 1 || list.Problems[0].Line != 5 || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "marker") {
			t.Errorf("%s\ngot  %v\nwant one problem on line 5 with %q", strings.Split(c.file, "\n")[4], err, c.want)
		}
	}
}

func TestWhatIsValidButUnwiseGetsAWarning(t *testing.T) {
	for want, file := range map[string]string{
		"certificate is not checked":     clusterFile("proxmox: {insecure: true}"),
		"pods cannot reach Proxmox":      clusterFile("proxmox: {endpoints: [localhost]}"),
		"2 control planes survive no":    clusterFile("nodes: [{name: a, role: controlplane}]"),
		"there are no workers":           clusterFile(workers("count: 0")),
		"at least 2Gi for a control":     clusterFile("defaults: {memory: 1Gi}"),
		"boot disk of at least 10Gi":     clusterFile("defaults: {disk: {size: 8Gi}}"),
		"no interface has a gateway":     clusterFile(addresses("192.0.2.20-192.0.2.29/24")),
		"is outside 192.0.2.0/24":        clusterFile(addresses("192.0.2.20-192.0.2.29/24"), "defaults: {networks: [{gateways: [198.51.100.1]}]}"),
		"the pool has no node 3":         clusterFile(workers("count: 2, overrides: [{index: 3, host: a}]")),
		"takes no chart or values":       clusterFile("addons: {csi: {delivery: url, url: 'https://a/b', values: {a: b}}}"),
		"the CSI driver is not enabled":  csiFile("enabled: false", "storageClasses: [{name: a, storage: lvm}]"),
		"nothing is ever pruned, so the": csiFile("snapshots: {image: a}"),
	} {
		if _, _, warnings := resolveFile(t, []byte(file)); len(warnings) != 1 || !strings.Contains(warnings[0].Error(), want) {
			t.Errorf("got %v, want one warning with %q", warnings, want)
		}
	}
}

func TestANewerFormatAndTheOtherKindAreRefused(t *testing.T) {
	_, err := spec.Parse("lab.yaml", []byte(strings.Replace(clusterFile(), "v1alpha1", "v1", 1)))
	wantEqual(t, "lab.yaml:1: apiVersion: this version of kubepve reads only kubepve.dev/v1alpha1; if kubepve.dev/v1 is newer, upgrade kubepve", fmt.Sprint(err))
	_, err = spec.ParseCluster("lab.yaml", []byte(csiFile()))
	wantEqual(t, `lab.yaml:2: kind: want Cluster, got "ProxmoxCSI"`, fmt.Sprint(err))
}

func FuzzParse(f *testing.F) {
	for _, data := range exampleFiles(f) {
		f.Add(data)
	}
	for _, c := range faults {
		f.Add([]byte(c.file))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := spec.Parse("file.yaml", data); err == nil {
			resolveFile(t, data)
		} else if list, ok := errors.AsType[*spec.Error](err); !ok || len(list.Problems) == 0 {
			t.Errorf("the error is no list of problems: %v", err)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, nodes := range []int{20, 200, 2000} {
		file := clusterFile("nodes:\n" + func() string {
			var list strings.Builder
			for i := range nodes {
				fmt.Fprintf(&list, "    - {name: n%d, cpu: 4, memory: 8Gi, labels: {a: '{node}'}}\n", i)
			}
			return list.String()
		}())
		b.Run(fmt.Sprint(nodes, " single nodes"), func(b *testing.B) {
			for b.Loop() {
				if _, err := spec.Parse("lab.yaml", []byte(file)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
