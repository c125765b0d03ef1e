apiVersion: apps/v1
kind: DaemonSet
metadata: {{ include "metadata" (list . "-node") }}
spec:
  selector: {matchLabels: { {{- include "selector" . }}, app.kubernetes.io/component: node}}
  template:
    metadata:
      labels: { {{- include "selector" . }}, app.kubernetes.io/component: node}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      priorityClassName: system-node-critical
      nodeSelector: {{ toJson .Values.node.nodeSelector }}
      affinity: {{ toJson .Values.node.affinity }}
      tolerations: {{ toJson .Values.node.tolerations }}
      containers:
        - name: {{ include "fullname" . }}-node
          image: {{ include "image" (list . .Values.node.plugin.image) }}
          resources: {{ toJson .Values.node.plugin.resources }}
          securityContext: {privileged: true}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: {{ .Values.provisionerName }}}
spec: {attachRequired: true, podInfoOnMount: true, storageCapacity: true}
{{- if and .Values.createNamespace (ne .Release.Namespace "kube-system") }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels: {pod-security.kubernetes.io/enforce: privileged}
{{- end }}
