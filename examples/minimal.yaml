# yaml-language-server: $schema=../schemas/cluster.json
#
# The shortest useful cluster: three control planes and three workers on vmbr0,
# with addresses from DHCP. The token comes from PROXMOX_VE_API_TOKEN.
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: ["https://pve1.example.com:8006"]}
  talos: {version: v1.13.9}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  pools:
    - {name: cp, role: controlplane, count: 3, cpu: 2, memory: 4Gi, disk: {storage: local-lvm, size: 32Gi}}
    - {name: worker, count: 3, cpu: 4, memory: 16Gi, disk: {storage: local-lvm, size: 64Gi}}
  storageClasses:
    - {name: fast, storage: local-lvm, default: true}
