title: negsync NEGs
description: Create and delete network endpoint groups.
stage: GA
includedPermissions:
  - compute.networkEndpointGroups.create
  - compute.networkEndpointGroups.delete
  # A new NEG names its network, so creating one probably needs this. Google's documentation does not say.
  - compute.networks.use
