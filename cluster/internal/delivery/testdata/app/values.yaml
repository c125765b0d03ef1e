tag: v1
service: false
storageClass: []
