apiVersion: v2
name: network
version: 1.0.0
