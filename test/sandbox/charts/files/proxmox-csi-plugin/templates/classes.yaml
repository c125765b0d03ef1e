{{- range .Values.storageClass }}
{{- $parameters := dict "storage" (required "a class needs a storage" .storage) "csi.storage.k8s.io/fstype" (.fstype | default "ext4") }}
{{- with .cache }}{{ $_ := set $parameters "cache" . }}{{ end }}
{{- with .ssd }}{{ $_ := set $parameters "ssd" (toString .) }}{{ end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ required "a class needs a name" .name }}
  {{- with .labels }}
  labels: {{ toJson . }}
  {{- end }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
provisioner: {{ $.Values.provisionerName }}
parameters: {{ merge $parameters (.extraParameters | default dict) | toJson }}
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: true
{{- with .mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with .allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
{{- end }}
