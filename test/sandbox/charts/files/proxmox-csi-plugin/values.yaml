nameOverride: ""
fullnameOverride: ""
createNamespace: false
provisionerName: csi.proxmox.sinextra.dev
logVerbosityLevel: 5
options: {enableCapacity: true}
config: {features: {provider: default}, clusters: []}
existingConfigSecret: ""
existingConfigSecretKey: config.yaml
configFile: /etc/proxmox/config.yaml
storageClass: []

# These apply to the controller alone.
replicaCount: 1
priorityClassName: system-cluster-critical
nodeSelector: {}
affinity: {}
tolerations: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
controller:
  podAnnotations: {}
  plugin:
    image: {repository: ghcr.io/sergelogvinov/proxmox-csi-controller, tag: ""}
    resources: {requests: {cpu: 10m, memory: 16Mi}}
  provisioner:
    image: {repository: registry.k8s.io/sig-storage/csi-provisioner, tag: v5.3.0}
node:
  plugin:
    image: {repository: ghcr.io/sergelogvinov/proxmox-csi-node, tag: ""}
    resources: {}
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
