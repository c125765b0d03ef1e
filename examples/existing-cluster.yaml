# yaml-language-server: $schema=../schemas/proxmoxcsi.json
#
# Storage for a cluster that already runs: the CSI driver, a plain and an
# encrypted class, what restores need, and daily snapshots and backups.
apiVersion: kubepve.dev/v1alpha1
kind: ProxmoxCSI
metadata: {name: homelab}
spec:
  proxmox: {endpoints: [pve.example.com], region: homelab}
  driverToken: {value: {env: PROXMOX_CSI_TOKEN}}
  chart: {version: 0.5.9}
  timeout: 10m
  namespace: {labels: {team: platform}}
  controller: {replicas: 2, resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {cpu: 100m, memory: 128Mi}}}
  attachmentLimit: 28
  nodeLabels: {node.csi.proxmox.sinextra.dev/name: "{node}"}
  storageClasses:
    - &thin {name: proxmox, storage: local-lvm, reclaimPolicy: Retain, cache: none, autoResize: true}
    - {<<: *thin, name: proxmox-encrypted, encrypted: true}
  encryption:
    secret: {name: volume-passphrase, namespace: kube-system}
    externalSecret: {store: vault, key: storage/luks, property: passphrase}
  restore: {serviceAccount: pvc-restore}
  snapshots:
    image: registry.example.com/kubepve:latest
    excludeNamespaces: [kube-system, scratch]
    keepWithin: 14d
    pushgateway: http://pushgateway.monitoring:9091
  backups:
    image: registry.example.com/kubepve:latest
    repository: s3://backups/homelab?endpoint=https://s3.example.com
    excludeNamespaces: [kube-system, scratch]
    keepDaily: 7
    keepMonthly: 6
