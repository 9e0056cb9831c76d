apiVersion: v2
name: waveguide
description: Waveguide's hub, on a Kubernetes store or on an OCM hub, or its cluster agent
type: application
version: 0.2.0
appVersion: 0.2.0
