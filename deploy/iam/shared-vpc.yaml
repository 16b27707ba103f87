title: negsync Shared VPC
description: Create network endpoint groups in a Shared VPC network. Make and grant it in the host project.
stage: GA
includedPermissions:
  # The other roles have these too, but they hold only in the project of the NEGs.
  - compute.networks.get
  - compute.networks.use
