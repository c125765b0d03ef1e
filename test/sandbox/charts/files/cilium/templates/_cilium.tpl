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

{{- define "certgen" }}
  {{- $pod := dict "restartPolicy" "OnFailure" "containers" (list (dict "name" "certgen" "image" "quay.io/cilium/certgen")) }}
  {{- with .Values.certgen.tolerations }}{{ $_ := set $pod "tolerations" . }}{{ end }}
  {{- dict "template" (dict "spec" $pod) "ttlSecondsAfterFinished" .Values.certgen.ttlSecondsAfterFinished | toJson }}
{{- end }}
