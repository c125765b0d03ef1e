# yaml-language-server: $schema=../schemas/cluster.json
#
# No DHCP: each pool has address ranges of its own. Control planes stand in
# different racks, database nodes get a second network and a second disk, and
# there is room for any one host to fail.
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: core}
spec:
  domain: example.com
  proxmox: {endpoints: [pve1.example.com, pve2.example.com], isoStorage: nfs}
  secrets: {age: {identity: {file: ~/.config/age/keys.txt}}}
  rollout: {maxUnavailable: 2}

  talos:
    version: v1.12.6
    patches:
      - machine: {sysctls: {vm.max_map_count: "262144"}}

  kubernetes:
    version: 1.34.3
    endpoint:
      vip: 192.0.2.10
      host: k8s.example.com
      dns:
        ttl: 5m
        rfc2136: {server: ns1.example.com, keyName: kubepve, key: {env: TSIG_KEY}}

  placement:
    tolerateHostFailures: 1
    reserve: {memory: 4Gi}
    controlPlanesPerDomain: {rack: 1}
    hosts:
      - {name: pve1, labels: {rack: a, disks: nvme}}
      - {name: pve2, labels: {rack: b, disks: nvme}}
      - {name: pve3, labels: {rack: c, disks: nvme}, reserve: {memory: 16Gi}}
      - {name: pve4, labels: {rack: d}}

  defaults:
    disk: {storage: local-lvm, size: 40Gi, options: {discard: "on"}}
    networks: [{bridge: vmbr0, gateways: [192.0.2.1]}]
    nameservers: [192.0.2.1]
  pools:
    - name: cp
      role: controlplane
      count: 3
      networks: [{addresses: [192.0.2.11-192.0.2.19/24]}]
    - name: worker
      count: 4
      cpu: 4
      memory: 16Gi
      networks: [{addresses: [192.0.2.20-192.0.2.99/24]}]
      overrides:
        - {index: 1, labels: {example.com/ingress: "true"}}
    - name: db
      count: 2
      cpu: 8
      memory: 32Gi
      extraDisks: [{storage: local-lvm, size: 200Gi, backup: false}]
      networks:
        - addresses: [192.0.2.100-192.0.2.109/24]
        - {bridge: vmbr1, vlan: 40, mtu: 9000, addresses: [198.51.100.100-198.51.100.109/24]}
      taints: [{key: example.com/db, value: "true"}]
      vm: {options: {numa: true}}
      placement: {hostSelector: {disks: nvme}, maxPerHost: 1}

  storageClasses:
    - {name: fast, storage: local-lvm, ssd: true, default: true}
