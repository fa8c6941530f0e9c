apiVersion: v2
name: telemat
description: Serves a node's GPUs for matrix work
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
