# yaml-language-server: $schema=../schemas/cluster.json
#
# Nodes listed one by one, public and private, with Cilium routing natively and
# both cloud controllers. A node is named as in a-controlplane-example-com.
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: prod}
spec:
  domain: example.com
  proxmox: {endpoints: [pve1.example.com, pve2.example.com], region: dc1}
  talos: {version: v1.12.6}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}

  defaults:
    namePattern: "{name}-{role}-{domain}"
    networks: [{bridge: vmbr1}]
    tags: [kubernetes, "{visibility}", "{role}"]
    vm: {cpuType: host, description: "Talos {role} of {domain}"}
  nodes:
    - {name: a, role: controlplane, host: pve1, cpu: 4, memory: 8Gi, disk: {storage: local-lvm, size: 32Gi}}
    - {name: b, role: controlplane, host: pve2, cpu: 4, memory: 8Gi, disk: {storage: local-lvm, size: 32Gi}}
    - {name: c, role: controlplane, host: pve3, cpu: 4, memory: 8Gi, disk: {storage: local-lvm, size: 32Gi}}
    - {name: apps, host: pve1, cpu: 8, memory: 16Gi, disk: {storage: local-zfs, size: 100Gi}}
    - name: edge
      host: pve2
      cpu: 4
      memory: 8Gi
      disk: {storage: local-lvm, size: 64Gi}
      public: true
      networks: [{bridge: vmbr0}]

  addons:
    cilium:
      routing: native
      nativeRoutingCIDRs: [10.244.0.0/16]
      bgp: true
      bpfMasquerade: true
  storageClasses:
    - {name: thin, storage: local-lvm, cache: none, default: true}
    - {name: zfs, storage: local-zfs, cache: none}
    - {name: shared, storage: ceph, cache: none}
