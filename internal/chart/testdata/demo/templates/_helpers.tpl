{{- define "class" }}{{ .name }}:{{ .fstype }}{{ end }}
{{- define "tag" }}{{ .context.Values.image.tag }}{{ end }}
