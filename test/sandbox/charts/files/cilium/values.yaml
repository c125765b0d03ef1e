image: {repository: quay.io/cilium/cilium, tag: ""}
k8sServiceHost: ""
k8sServicePort: ""
kubeProxyReplacement: "false"
rollOutCiliumPods: false
podAnnotations: {}
resources: {}
tolerations: [{operator: Exists}]
securityContext:
  capabilities:
    ciliumAgent: [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_MODULE, SYS_ADMIN, SYS_RESOURCE, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
    cleanCiliumState: [NET_ADMIN, SYS_MODULE, SYS_ADMIN, SYS_RESOURCE]
cgroup: {autoMount: {enabled: true}, hostRoot: /run/cilium/cgroupv2}

debug: {enabled: false}
ipam: {mode: cluster-pool}
ipv4: {enabled: true}
ipv6: {enabled: false}
routingMode: ""
autoDirectNodeRoutes: false
directRoutingSkipUnreachable: false
ipv4NativeRoutingCIDR: ""
ipv6NativeRoutingCIDR: ""
bgpControlPlane: {enabled: false}
bpf: {masquerade: false}
nodeIPAM: {enabled: false}
gatewayAPI: {enabled: false}
envoy: {enabled: true, rollOutPods: false}
underlayProtocol: ipv4

operator:
  image: {repository: quay.io/cilium/operator, tag: ""}
  replicas: 2
  rollOutPods: false
  priorityClassName: ""
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    - {key: node.kubernetes.io/not-ready, operator: Exists}
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}

hubble:
  enabled: true
  relay: {enabled: false, rollOutPods: false, tolerations: []}
  ui: {enabled: false, rollOutPods: false, tolerations: []}
  peerService: {clusterDomain: cluster.local}
  tls: {auto: {method: helm, schedule: "0 0 1 */4 *"}}
certgen: {tolerations: [], ttlSecondsAfterFinished: 1800}
