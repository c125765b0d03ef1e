{{- define "apiServerEnv" }}
{{- with .Values.k8sServiceHost }}
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote $.Values.k8sServicePort }}}
{{- end }}
{{- end }}

{{- define "configChecksum" -}}
cilium.io/cilium-configmap-checksum: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}
{{- end }}
