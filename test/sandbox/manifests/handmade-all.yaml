# What the owner of a hand-made cluster gives "talosctl gen config" for every node.
machine:
  sysctls:
    vm.max_map_count: "262144"
  time:
    servers: [time.example.com]
  nodeLabels:
    topology.kubernetes.io/region: {{.Region}}
  registries:
    mirrors:
      "{{.Registry}}":
        endpoints: ["http://{{.Registry}}"]
    config:
      registry.example.com:
        auth: {username: shop, password: {{.Password}}}
cluster:
  network:
    cni: {name: none}
