apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, namespace: {{ .Release.Namespace }}, labels: {k8s-app: cilium}}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 2}}
  template:
    metadata:
      labels: {k8s-app: cilium}
      annotations:
        kubectl.kubernetes.io/default-container: cilium-agent
        {{- if .Values.rollOutCiliumPods }}
        {{ include "configChecksum" . }}
        {{- end }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ $key }}: {{ quote $value }}
        {{- end }}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations: {{ toJson .Values.tolerations }}
      initContainers:
        {{- if .Values.cgroup.autoMount.enabled }}
        - {name: mount-cgroup, image: {{ include "image" (list . .Values.image) | quote }}}
        {{- end }}
        - name: clean-cilium-state
          image: {{ include "image" (list . .Values.image) }}
          securityContext: {capabilities: {add: {{ toJson .Values.securityContext.capabilities.cleanCiliumState }}}}
      containers:
        - name: cilium-agent
          image: {{ include "image" (list . .Values.image) }}
          resources: {{ toJson .Values.resources }}
          securityContext: {capabilities: {add: {{ toJson .Values.securityContext.capabilities.ciliumAgent }}}}
          {{- include "apiServerEnv" . }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cilium-operator, namespace: {{ .Release.Namespace }}, labels: {io.cilium/app: operator}}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector: {matchLabels: {io.cilium/app: operator}}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: {{ ternary "100%" "50%" (eq (int .Values.operator.replicas) 1) }}}
  template:
    metadata:
      labels: {io.cilium/app: operator}
      {{- if .Values.operator.rollOutPods }}
      annotations: { {{- include "configChecksum" . }}}
      {{- end }}
    spec:
      hostNetwork: true
      priorityClassName: {{ .Values.operator.priorityClassName | default "system-cluster-critical" }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {io.cilium/app: operator}}}
      containers:
        - name: cilium-operator
          image: {{ .Values.operator.image.repository }}-generic:{{ .Values.operator.image.tag | default .Chart.AppVersion }}
          {{- include "apiServerEnv" . }}
