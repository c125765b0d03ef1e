# yaml-language-server: $schema=../../schemas/proxmoxcsi.json
apiVersion: kubepve.dev/v1alpha1
kind: ProxmoxCSI
metadata:
  name: homelab
  annotations:
    config.kubernetes.io/function: "exec: {path: kustomize-fn}"
spec:
  proxmox: {endpoints: [pve.example.com], region: homelab}
  delivery: external
  driverToken: {create: true}  # by kubectl pve apply, which also labels the Nodes
  storageClasses:
    - {name: proxmox, storage: local-lvm, default: true, reclaimPolicy: Retain, autoResize: true}
    - {name: proxmox-encrypted, storage: local-lvm, reclaimPolicy: Retain, autoResize: true, encrypted: true}
  encryption:
    externalSecret: {store: vault, key: storage/luks, property: passphrase}
  restore: {serviceAccount: pvc-restore}
  function:
    output: flux  # or argocd, values, or manifests, which downloads the chart once
    claims:
      - matchLabels: {data: private}
        storageClass: proxmox-encrypted
        autoResize: {threshold: 20%, increase: 5Gi, limit: 100Gi}
