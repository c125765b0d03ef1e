apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata:
  name: {{.Name}}
spec:
  proxmox:
    endpoints:
    {{- range .Sandbox.Endpoints}}
      - {{.}}
    {{- end}}
    caFile: {{printf "%q" .Sandbox.CAFile}}
    region: {{.Region}}
  talos:
    version: {{.TalosVersion}}
    factoryURL: {{.Sandbox.FactoryURL}}
  kubernetes:
    version: {{.KubernetesVersion}}
    endpoint: {vip: {{.VIP}}}
  addons:
    chartRepository: {{.Sandbox.ChartsURL}}
  pools:
  {{- range .Pools}}
    - name: {{.Name}}
      role: {{.Role}}
      count: {{.Count}}
      cpu: {{.CPU}}
      memory: {{.Memory}}
      disk: {storage: local-lvm, size: 32Gi}
      {{- with .Addresses}}
      networks: [{addresses: [{{.}}], gateways: [{{$.Gateway}}]}]
      {{- end}}
  {{- end}}
  storageClasses:
    - {name: {{.Storage}}, storage: {{.Storage}}, default: true}
