{{- $annotations := .Values.controller.podAnnotations | default .Values.podAnnotations }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "metadata" (list . "-controller") }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector: {matchLabels: { {{- include "selector" . }}, app.kubernetes.io/component: controller}}
  template:
    metadata:
      labels: { {{- include "selector" . }}, app.kubernetes.io/component: controller}
      annotations: {{ merge (dict "checksum/config" (toJson .Values.config | sha256sum)) $annotations | toJson }}
    spec:
      priorityClassName: {{ .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      volumes: {{ include "configVolumes" . }}
      containers:
        - name: {{ include "fullname" . }}-controller
          image: {{ include "image" (list . .Values.controller.plugin.image) }}
          args: ["-v={{ .Values.logVerbosityLevel }}", "--cloud-config={{ .Values.configFile }}"]
          resources: {{ toJson .Values.controller.plugin.resources }}
          volumeMounts: {{ include "configMounts" . }}
        - name: csi-provisioner
          image: {{ include "image" (list . .Values.controller.provisioner.image) }}
          {{- if .Values.options.enableCapacity }}
          args: [--enable-capacity]
          {{- end }}
---
{{- include "configSecret" . }}
