{{- include "cloudController" (list . .Values.useDaemonSet) }}
      volumes: {{ include "configVolumes" . }}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ include "image" (list . .Values.image) }}
          args:
            - --v={{ .Values.logVerbosityLevel }}
            - --cloud-config=/etc/proxmox/config.yaml
            - --controllers={{ join "," .Values.enabledControllers }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnvs }}
          env: {{ toJson . }}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts: {{ include "configMounts" . }}
---
{{- include "configSecret" . }}
