{{- if .Values.envoy.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium-envoy, namespace: {{ .Release.Namespace }}, labels: {k8s-app: cilium-envoy}}
spec:
  selector: {matchLabels: {k8s-app: cilium-envoy}}
  template:
    metadata:
      labels: {k8s-app: cilium-envoy}
      {{- if .Values.envoy.rollOutPods }}
      annotations: { {{- include "configChecksum" . }}}
      {{- end }}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers: [{name: cilium-envoy, image: quay.io/cilium/cilium-envoy}]
{{- end }}
