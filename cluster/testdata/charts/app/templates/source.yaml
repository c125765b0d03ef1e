{{- if not (.Capabilities.APIVersions.Has "example.com/v1/Source") }}{{ fail "install the operator first" }}{{ end }}
{{- if .Values.fail }}{{ fail (printf "cannot use %s" .Values.git.login) }}{{ end }}
apiVersion: example.com/v1
kind: Source
metadata: {name: app}
spec: {{ toJson .Values.git }}
{{- if .Values.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: app}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- end }}
