# The CSI driver as its chart installs it, with two StorageClasses.
apiVersion: v1
kind: Namespace
metadata:
  name: csi-proxmox
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: Secret
metadata: {name: proxmox-csi-plugin, namespace: csi-proxmox}
stringData:
  config.yaml: |
    clusters:
      - url: {{.URL}}
        insecure: true
        token_id: {{.TokenID}}
        token_secret: {{.TokenSecret}}
        region: {{.Region}}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: csi.proxmox.sinextra.dev}
spec: {attachRequired: true, podInfoOnMount: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxmox-csi-plugin-controller
  namespace: csi-proxmox
  labels: {app.kubernetes.io/name: proxmox-csi-plugin}
spec:
  selector:
    matchLabels: &controller {app.kubernetes.io/name: proxmox-csi-plugin, app.kubernetes.io/component: controller}
  template:
    metadata: {labels: *controller}
    spec:
      volumes: [{name: cloud-config, secret: {secretName: proxmox-csi-plugin}}]
      containers:
        - name: proxmox-csi-plugin-controller
          image: ghcr.io/sergelogvinov/proxmox-csi-controller:v0.19.1
          args: [--cloud-config=/etc/proxmox/config.yaml]
          volumeMounts: [{name: cloud-config, mountPath: /etc/proxmox}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: proxmox-csi-plugin-node
  namespace: csi-proxmox
  labels: {app.kubernetes.io/name: proxmox-csi-plugin}
spec:
  selector:
    matchLabels: &node {app.kubernetes.io/name: proxmox-csi-plugin, app.kubernetes.io/component: node}
  template:
    metadata: {labels: *node}
    spec:
      containers:
        - name: proxmox-csi-plugin-node
          image: ghcr.io/sergelogvinov/proxmox-csi-node:v0.19.1
          securityContext: {privileged: true}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{.Storage}}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: csi.proxmox.sinextra.dev
parameters: {storage: {{.Storage}}, csi.storage.k8s.io/fstype: ext4}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{.Storage}}-retain
provisioner: csi.proxmox.sinextra.dev
parameters: {storage: {{.Storage}}, csi.storage.k8s.io/fstype: ext4}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
reclaimPolicy: Retain
