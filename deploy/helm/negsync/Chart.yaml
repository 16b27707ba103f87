apiVersion: v2
name: negsync
description: Keeps Google Cloud hybrid network endpoint groups equal to the ready endpoints of Kubernetes Services
type: application
# EndpointSlices say which terminating pods still serve from 1.22 on. The -0 admits versions such as 1.30.4-eks.
kubeVersion: ">=1.22.0-0"
version: 0.2.0
appVersion: 0.2.0
