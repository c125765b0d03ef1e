{{- include "cloudController" (list . .Values.daemonSet.enabled) }}
      volumes:
        - {name: talos-secrets, secret: {secretName: {{ include "fullname" . }}-talos-secrets}}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ include "image" (list . .Values.image) }}
          args:
            - --v={{ .Values.logVerbosityLevel }}
            - --controllers={{ join "," .Values.enabledControllers }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: talos-secrets, mountPath: /var/run/secrets/talos.dev}
---
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata: {{ include "metadata" (list . "-talos-secrets") }}
spec: {roles: ["os:reader"]}
