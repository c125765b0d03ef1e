apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
data: {password: {{ .Values.password | default "none" | b64enc }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  replicas: 1
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec:
      {{- with .Values.hostname }}
      hostname: {{ . }}
      {{- end }}
      volumes: [{name: needs, secret: {secretName: {{ .Values.needs | default .Release.Name }}}}]
      containers:
        - name: app
          image: registry.example.com/app:{{ .Values.tag }}
          resources: {requests: {cpu: 0.001}}
          volumeMounts: [{name: needs, mountPath: /needs}]
{{- if .Values.service }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}}
spec: {ports: [{port: 80}]}
{{- end }}
{{- range .Values.storageClass }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: {{ .name }}}
provisioner: csi.proxmox.sinextra.dev
volumeBindingMode: WaitForFirstConsumer
parameters: {storage: data, cache: {{ .cache }}}
{{- end }}
{{- if .Values.extraSecret }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-extra}
{{- end }}
