# What Talos creates at bootstrap, cut down to what decides where pods run.
{{- if .CoreDNS}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  replicas: 2
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      containers: [{name: coredns, image: "{{.CoreDNS}}"}]
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
{{- end}}
{{- range $name, $image := .DaemonSets}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{$name}}, namespace: kube-system, labels: {k8s-app: {{$name}}}}
spec:
  selector: {matchLabels: {k8s-app: {{$name}}}}
  template:
    metadata: {labels: {k8s-app: {{$name}}}}
    spec:
      hostNetwork: true
      containers: [{name: {{$name}}, image: "{{$image}}"}]
      tolerations: [{operator: Exists}]
{{- end}}
{{- if .APIAccess}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: serviceaccounts.talos.dev}
spec:
  group: talos.dev
  scope: Namespaced
  names: {kind: ServiceAccount, plural: serviceaccounts, singular: serviceaccount, shortNames: [tsa]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                roles: {type: array, items: {type: string}}
{{- end}}
