apiVersion: kubepve.dev/v1alpha1
kind: Placement
metadata: {name: two-racks}
cpuOvercommit: 4
strategy: spread
tolerateHostFailures: 1
controlPlanes: {maxPerHost: 1, maxPerDomain: {rack: 2}}
x-host: &host
  cpu: 16
  memory: 128Gi
  storage: {local-lvm: 500Gi}
  reserve: {cpu: 1, memory: 4Gi}
  maxCPUPerVM: 16
  bridges: [vmbr0]
hosts:
  - {<<: *host, name: pve1, labels: {rack: a}, used: {cpu: 8, memory: 20Gi, storage: {local-lvm: 100Gi}}}
  - {<<: *host, name: pve2, labels: {rack: a}}
  - {<<: *host, name: pve3, labels: {rack: b, disk: nvme}}
  - {<<: *host, name: pve4, labels: {rack: b, disk: nvme}}
  - {<<: *host, name: pve5, excluded: true}
  - {name: pve6, offline: true}
sharedStorage:
  - {name: ceph, size: 2Ti, used: 1Ti, hosts: [pve1, pve2, pve3, pve4]}
groups:
  - {name: cp, count: 3, cpu: 2, memory: 4Gi, storage: {local-lvm: 32Gi}, controlPlane: true, pins: {cp-2: pve2, cp-3: pve3}}
  - {name: db, vms: [orders], cpu: 8, memory: 32Gi, storage: {ceph: 500Gi}, hostSelector: {disk: nvme}, pins: {orders: pve3}}
  - {name: cache, count: 1, cpu: 1, memory: 8Gi, strategy: pack, affinity: [{group: db}]}
  - name: web
    count: 2
    cpu: 4
    memory: 8Gi
    maxPerHost: 1
    maxPerDomain: {rack: 2}
    hosts: [pve1, pve2]
    bridges: [vmbr0]
    antiAffinity: [{group: db, domain: rack}]
current: {cp-1: pve1}
