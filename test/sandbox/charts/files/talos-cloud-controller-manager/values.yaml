nameOverride: ""
fullnameOverride: ""
replicaCount: 1
daemonSet: {enabled: false}
image: {repository: ghcr.io/siderolabs/talos-cloud-controller-manager, tag: ""}
enabledControllers: [cloud-node, node-csr-approval]
logVerbosityLevel: 2
extraArgs: []
resources: {requests: {cpu: 10m, memory: 64Mi}}
priorityClassName: system-cluster-critical
podAnnotations: {}
nodeSelector: {node-role.kubernetes.io/control-plane: ""}
affinity: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
