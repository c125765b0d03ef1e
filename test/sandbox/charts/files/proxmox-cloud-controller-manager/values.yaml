nameOverride: ""
fullnameOverride: ""
replicaCount: 1
useDaemonSet: false
image: {repository: ghcr.io/sergelogvinov/proxmox-cloud-controller-manager, tag: ""}
enabledControllers: [cloud-node, cloud-node-lifecycle]
logVerbosityLevel: 2
extraArgs: []
extraEnvs: []
config: {features: {provider: default}, clusters: []}
existingConfigSecret: ""
existingConfigSecretKey: config.yaml
extraVolumes: []
extraVolumeMounts: []
resources: {requests: {cpu: 10m, memory: 32Mi}}
priorityClassName: system-cluster-critical
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
