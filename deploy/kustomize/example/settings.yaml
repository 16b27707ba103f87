project-id: my-project
network: default
preflight: true
zone-mapping:
  us-east-1a: us-east4-a
  us-east-1b: us-east4-b
