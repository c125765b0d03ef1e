# The patch for one node of a hand-made cluster.
machine:
  install:
    image: {{.Installer}}
  nodeLabels:
    topology.kubernetes.io/zone: {{.Host}}
{{- if .ControlPlane}}
  network:
    interfaces:
      - interface: eth0
        vip: {ip: {{.VIP}}}
{{- else}}
  network:
    interfaces:
      - deviceSelector: {hardwareAddr: "{{.MAC}}"}
        addresses: [{{.Address}}]
        routes: [{network: 0.0.0.0/0, gateway: {{.Gateway}}}]
{{- end}}
{{- if .DataDisk}}
  disks:
    - device: /dev/sdb
      partitions: [{mountpoint: /var/mnt/data}]
{{- end}}
{{- if .ControlPlane}}
cluster:
  apiServer:
    extraArgs:
      oidc-issuer-url: https://id.example.com
      oidc-client-id: shop
{{- end}}
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: "off"
hostname: {{.Name}}
