# yaml-language-server: $schema=../schemas/cluster.json
#
# Pools over shared defaults, on whichever hosts have room. Control planes get
# a host each, and workers are packed. Nodes are named as in kub-dev-w1.
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: kub-dev}
spec:
  environment: dev
  proxmox: {endpoints: [pve1.example.com], vmids: {from: 200, to: 299}}
  talos: {version: v1.13.9}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  placement: {strategy: pack}

  defaults:
    namePattern: kub-{environment}-{pool}{index}
    disk: {storage: local-lvm, size: 40Gi}
    networks: [{bridge: vmbr0, vlan: 20}]
  pools:
    - {name: cp, role: controlplane, count: 3, cpu: 2, memory: 4Gi}
    - {name: w, count: 3, cpu: 4, memory: 8Gi}
    - {name: web, count: 2, cpu: 2, memory: 4Gi, networks: [{vlan: 30}]}

  storageClasses:
    - {name: fast, storage: local-lvm, default: true}
