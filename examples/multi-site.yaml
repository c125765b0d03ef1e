# yaml-language-server: $schema=../schemas/cluster.json
#
# A dual-stack cluster across sites. Nodes meet over Tailscale, the API has a
# public name at DigitalOcean, and people sign in with OIDC.
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: sites}
spec:
  domain: example.com
  proxmox: {endpoints: [pve1.example.com, pve2.example.com], region: dc1}

  talos:
    version: v1.12.6
    iso: local:iso/talos-nocloud-amd64.iso
    extensions: [siderolabs/tailscale]
    extensionServices:
      - name: tailscale
        environment: {TS_HOSTNAME: "{node}"}
        secretEnvironment: {TS_AUTHKEY: {env: TS_AUTHKEY}}

  kubernetes:
    version: 1.34.3
    endpoint:
      host: k8s.example.com
      port: 7443
      dns: {ttl: 30s, digitalOcean: {token: {env: DIGITALOCEAN_TOKEN}}}
    podSubnets: [10.244.0.0/16, "fd00:10:244::/56"]
    serviceSubnets: [10.96.0.0/12, "fd00:10:96::/112"]
    nodeSubnets: [100.64.0.0/10, "fd7a:115c:a1e0::/96"]
    scheduleOnControlPlanes: true
    oidc:
      issuerURL: https://id.example.com
      clientID: kubernetes
      usernameClaim: email
      usernamePrefix: "oidc:"
      groupsClaim: groups
      groupsPrefix: "oidc:"
      adminGroups: [admins]
    extraManifests:
      - https://github.com/kubernetes-sigs/metrics-server/releases/download/v0.8.0/components.yaml

  defaults:
    namePattern: "{name}-{role}-{domain}"
    cpu: 4
    memory: 8Gi
    disk: {storage: local-lvm, size: 64Gi}
    networks: [{bridge: vmbr1}]
    tags: [kubernetes, "{visibility}", "{role}"]
    vm: {cpuType: host, scsiController: virtio-scsi-pci, description: "Talos {role} of {domain}"}
    labels:
      example.com/public: "{public}"
      example.com/host: "{host}"
      example.com/proxmox-cluster: "{region}"
  nodes:
    - {name: a, role: controlplane, host: pve1, public: true, networks: [{bridge: vmbr0}]}
    - {name: b, role: controlplane, host: pve2, public: true, networks: [{bridge: vmbr0}]}
    - {name: c, role: controlplane, host: pve3}
    - {name: apps, host: pve3, cpu: 8, memory: 16Gi}

  addons:
    cilium:
      delivery: inline
      apiServer: endpoint
      nodeIPAM: true
      hubble: {relay: true, ui: true, certSchedule: "0 0 1 */4 *"}
    proxmoxCCM:
      delivery: url
      url: https://raw.githubusercontent.com/sergelogvinov/proxmox-cloud-controller-manager/v0.13.1/docs/deploy/cloud-controller-manager-talos.yml
    csi:
      delivery: url
      url: https://raw.githubusercontent.com/sergelogvinov/proxmox-csi-plugin/v0.19.1/docs/deploy/proxmox-csi-plugin-talos.yml
  storageClasses:
    - {name: thin, storage: local-lvm, default: true}
