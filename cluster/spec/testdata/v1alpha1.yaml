apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: [pve1.example.com]}
  talos: {version: v1.13.9}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  pools:
    - {name: cp, role: controlplane, count: 1}
  nodes:
    - {name: big, networks: [{addresses: [192.0.2.20/24], gateways: [192.0.2.1]}]}
  storageClasses:
    - {name: fast, storage: local-lvm}
