# A pod network that kubepve has no add-on for, cut down to its agent.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: calico-node, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: calico-node}}
  template:
    metadata: {labels: {k8s-app: calico-node}}
    spec:
      hostNetwork: true
      containers: [{name: calico-node, image: "quay.io/calico/node:v3.31.0"}]
      tolerations: [{operator: Exists}]
