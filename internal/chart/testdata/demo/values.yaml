replicaCount: 1
unread: true
controller:
  plugin:
    resources: {}
image: {tag: v1}
