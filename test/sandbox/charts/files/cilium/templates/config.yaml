apiVersion: v1
kind: ConfigMap
metadata: {name: cilium-config, namespace: {{ .Release.Namespace }}}
data:
  debug: {{ quote .Values.debug.enabled }}
  ipam: {{ quote .Values.ipam.mode }}
  enable-ipv4: {{ quote .Values.ipv4.enabled }}
  enable-ipv6: {{ quote .Values.ipv6.enabled }}
  kube-proxy-replacement: {{ quote .Values.kubeProxyReplacement }}
  cgroup-root: {{ quote .Values.cgroup.hostRoot }}
  routing-mode: {{ .Values.routingMode | default "tunnel" | quote }}
  underlay-protocol: {{ quote .Values.underlayProtocol }}
  auto-direct-node-routes: {{ quote .Values.autoDirectNodeRoutes }}
  direct-routing-skip-unreachable: {{ quote .Values.directRoutingSkipUnreachable }}
  ipv4-native-routing-cidr: {{ quote .Values.ipv4NativeRoutingCIDR }}
  ipv6-native-routing-cidr: {{ quote .Values.ipv6NativeRoutingCIDR }}
  enable-bgp-control-plane: {{ quote .Values.bgpControlPlane.enabled }}
  enable-bpf-masquerade: {{ quote .Values.bpf.masquerade }}
  enable-node-ipam: {{ quote .Values.nodeIPAM.enabled }}
  enable-gateway-api: {{ quote .Values.gatewayAPI.enabled }}
  external-envoy-proxy: {{ quote .Values.envoy.enabled }}
  enable-hubble: {{ quote .Values.hubble.enabled }}
  hubble-peer-domain: {{ quote .Values.hubble.peerService.clusterDomain }}
