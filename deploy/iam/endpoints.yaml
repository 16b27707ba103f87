title: negsync endpoints
description: Keep the endpoints of existing network endpoint groups in step.
stage: GA
includedPermissions:
  - compute.networkEndpointGroups.attachNetworkEndpoints
  - compute.networkEndpointGroups.detachNetworkEndpoints
  - compute.networkEndpointGroups.get
  - compute.networkEndpointGroups.list
  - compute.zoneOperations.get
  # To find the drains that an earlier leader began.
  - compute.zoneOperations.list
  # Where no health is shown, to see that a NEG is a backend before endpoints move there from another zone.
  - compute.backendServices.list
  # To find the zones of its own region, when it runs on Google Cloud with none configured.
  - compute.zones.list
  # So that --preflight finds a misspelt network before there is any NEG. negsync works without it.
  - compute.networks.get
  # A hybrid endpoint names no instance. The Go controller's role has this, so an attach may need it.
  - compute.instances.use
