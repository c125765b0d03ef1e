apiVersion: kubepve.dev/v1alpha1
kind: Placement
cpuOvercommit: 2
hosts:
  - {name: pve1, cpu: 16, memory: 64Gi, storage: {local-lvm: 500Gi}, used: {memory: 20Gi}}
  - {name: pve2, cpu: 16, memory: 64Gi, storage: {local-lvm: 500Gi}}
  - {name: pve3, cpu: 8, memory: 32Gi, storage: {local-lvm: 250Gi}}
groups:
  - {name: cp, count: 3, cpu: 2, memory: 4Gi, storage: {local-lvm: 32Gi}, controlPlane: true}
  - {name: worker, count: 4, cpu: 4, memory: 16Gi, storage: {local-lvm: 64Gi}}
current: {cp-1: pve1, worker-1: pve1, worker-2: pve1}
