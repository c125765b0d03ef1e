apiVersion: v2
name: demo
version: 1.2.0+build
kubeVersion: ">=1.30.0-0"
