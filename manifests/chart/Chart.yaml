apiVersion: v2
name: moorage
description: Takes Kubernetes persistent volumes from claim to running pod and back
type: application
version: 0.2.0
appVersion: v0.2.0
kubeVersion: ">=1.31.0-0"
