{{- if .Values.hubble.enabled }}
{{- range $name, $values := dict "hubble-relay" .Values.hubble.relay "hubble-ui" .Values.hubble.ui }}
{{- if $values.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}, namespace: {{ $.Release.Namespace }}, labels: {k8s-app: {{ $name }}}}
spec:
  selector: {matchLabels: {k8s-app: {{ $name }}}}
  template:
    metadata:
      labels: {k8s-app: {{ $name }}}
      {{- if $values.rollOutPods }}
      annotations: { {{- include "configChecksum" $ }}}
      {{- end }}
    spec:
      {{- with $values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - {name: {{ $name }}, image: "quay.io/cilium/{{ $name }}:{{ $.Chart.AppVersion }}"}
{{- end }}
{{- end }}
{{- if eq .Values.hubble.tls.auto.method "cronJob" }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: hubble-generate-certs, namespace: {{ .Release.Namespace }}}
spec:
  schedule: {{ quote .Values.hubble.tls.auto.schedule }}
  jobTemplate: {spec: {{ include "certgen" . }}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hubble-generate-certs-{{ include "certgen" . | sha256sum | trunc 10 }}, namespace: {{ .Release.Namespace }}}
spec: {{ include "certgen" . }}
{{- else if eq .Values.hubble.tls.auto.method "helm" }}
---
# Like the real CA, this differs at each rendering unless the cluster has one.
{{- $existing := lookup "v1" "Secret" .Release.Namespace "cilium-ca" }}
apiVersion: v1
kind: Secret
metadata: {name: cilium-ca, namespace: {{ .Release.Namespace }}}
data: {ca.key: {{ dig "data" "ca.key" (randAlphaNum 32 | b64enc) $existing | quote }}}
{{- end }}
{{- end }}
