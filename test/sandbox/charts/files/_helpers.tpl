{{- define "name" }}{{ .Values.nameOverride | default .Chart.Name }}{{ end }}

{{- define "fullname" }}
  {{- $name := include "name" . }}
  {{- .Values.fullnameOverride | default (ternary .Release.Name (print .Release.Name "-" $name) (contains $name .Release.Name)) }}
{{- end }}

{{- define "selector" -}}
app.kubernetes.io/name: {{ include "name" . }}, app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* Takes the root and a suffix for the name. */}}
{{- define "metadata" }}
  {{- $root := first . -}}
{name: {{ include "fullname" $root }}{{ last . }}, namespace: {{ $root.Release.Namespace }}, labels: { {{- include "selector" $root }}, app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}}}
{{- end }}

{{/* Takes the root and an image's values. */}}
{{- define "image" }}{{ (last .).repository }}:{{ (last .).tag | default (first .).Chart.AppVersion }}{{ end }}

{{/* The Secret that the two Proxmox charts make from their config value. */}}
{{- define "configSecret" }}
{{- if .Values.config.clusters }}
apiVersion: v1
kind: Secret
metadata: {{ include "metadata" (list . "") }}
data: {config.yaml: {{ toYaml .Values.config | b64enc }}}
{{- end }}
{{- end }}

{{- define "configVolumes" }}
  {{- $secret := dict "secretName" (include "fullname" .) }}
  {{- with .Values.existingConfigSecret }}
    {{- $secret = dict "secretName" . "items" (list (dict "key" $.Values.existingConfigSecretKey "path" "config.yaml")) }}
  {{- end }}
  {{- prepend .Values.extraVolumes (dict "name" "cloud-config" "secret" $secret) | toJson }}
{{- end }}

{{- define "configMounts" }}
  {{- prepend .Values.extraVolumeMounts (dict "name" "cloud-config" "mountPath" "/etc/proxmox") | toJson }}
{{- end }}

{{/* Takes the root, and whether a cloud controller runs as a DaemonSet. */}}
{{- define "cloudController" }}
{{- $root := first . }}
{{- $tolerations := $root.Values.tolerations }}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" (last .) }}
metadata: {{ include "metadata" (list $root "") }}
spec:
  {{- if last . }}
  {{- $tolerations = append $tolerations (dict "key" "node.kubernetes.io/not-ready" "operator" "Exists" "effect" "NoSchedule") }}
  {{- else }}
  replicas: {{ $root.Values.replicaCount }}
  {{- end }}
  selector: {matchLabels: { {{- include "selector" $root }}}}
  template:
    metadata:
      labels: { {{- include "selector" $root }}}
      annotations: {{ merge (dict "checksum/config" (toJson $root.Values.config | sha256sum)) $root.Values.podAnnotations | toJson }}
    spec:
      {{- if last . }}
      hostNetwork: true
      {{- end }}
      priorityClassName: {{ $root.Values.priorityClassName }}
      nodeSelector: {{ toJson $root.Values.nodeSelector }}
      affinity: {{ toJson $root.Values.affinity }}
      tolerations: {{ toJson $tolerations }}
{{- end }}
