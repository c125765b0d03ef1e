apiVersion: example.com/v1
kind: Widget
metadata: {name: {{ .Release.Name }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  replicas: "{{ .Values.replicaCount }}"
  tag: {{ include "tag" (dict "context" $) }}
  resources: {{ .Values.controller.plugin.resources | toJson | quote }}
  classes: "{{ range $class := .Values.classes }}{{ include "class" $class }}{{ end }}"
  labels: "{{ range $key, $value := .Values.labels }}{{ $key }}={{ $value }}{{ end }}"
  {{- with .Values.metrics }}
  port: "{{ if and .enabled (hasKey . "port") }}{{ index . "port" }}{{ end }}"
  {{- end }}
  level: {{ dig "log" "level" "info" .Values.AsMap }}
  {{- if .Values.random }}
  random: {{ randAlphaNum 20 }}
  {{- end }}
{{- range list "post-install" "test" }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }}}}
{{- end }}
