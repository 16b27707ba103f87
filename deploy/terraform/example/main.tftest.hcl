# `tofu test` runs this against a mock of the provider: it needs no credentials and makes nothing.

mock_provider "google" {
  mock_data "google_project" {
    defaults = { number = "123456789012" }
  }
  mock_resource "google_service_account" {
    defaults = {
      name   = "projects/payments/serviceAccounts/negsync@payments.iam.gserviceaccount.com"
      email  = "negsync@payments.iam.gserviceaccount.com"
      member = "serviceAccount:negsync@payments.iam.gserviceaccount.com"
    }
  }
  mock_resource "google_iam_workload_identity_pool" {
    defaults = { name = "projects/123456789012/locations/global/workloadIdentityPools/negsync" }
  }
}

variables {
  project_id = "my-project"
  issuer_uri = "https://issuer.example.com"
}

run "the_example_gives_the_charts_values" {
  assert {
    condition = yamldecode(output.helm_values) == {
      projectId        = "my-project"
      network          = "default"
      zoneMapping      = { us-east-1a = "us-east4-a", us-east-1b = "us-east4-b" }
      workloadIdentity = { projectNumber = "123456789012", pool = "negsync", provider = "cluster" }
      serviceAccount   = { name = "negsync" }
      settings         = { allow-adopt = ["shop=web"] }
    }
    error_message = "The values are not those that the chart takes."
  }
}

run "the_service_account_gets_each_role" {
  module {
    source = "../identity"
  }
  variables {
    roles = ["endpoints", "negs", "backends"]
  }

  assert {
    condition = [for grant in google_project_iam_member.this : grant.member] == [
      for _ in range(3) :
      "principal://iam.googleapis.com/projects/123456789012/locations/global/workloadIdentityPools/negsync/subject/system:serviceaccount:hybrid-neg-system:negsync"
    ]
    error_message = "The roles are not granted to the chart's ServiceAccount."
  }
  assert {
    condition     = contains(google_project_iam_custom_role.this["negs"].permissions, "compute.networkEndpointGroups.create")
    error_message = "The permissions are not those of deploy/iam."
  }
}

run "shared_vpc_adds_a_grant_in_the_host_project" {
  module {
    source = "../identity"
  }
  variables {
    host_project_id = "host"
  }

  assert {
    condition = { for name, grant in google_project_iam_member.this : name => grant.project } == {
      "endpoints/negsync"  = "my-project"
      "negs/negsync"       = "my-project"
      "shared-vpc/negsync" = "host"
    }
    error_message = "Only the Shared VPC role belongs in the host project."
  }
  assert {
    condition = (
      google_project_iam_custom_role.this["shared-vpc"].project == "host" &&
      contains(google_project_iam_custom_role.this["shared-vpc"].permissions, "compute.networks.use")
    )
    error_message = "The host project has no role that allows using its network."
  }
}

run "each_class_project_grants_negsync_or_its_own_account" {
  module {
    source = "../identity"
  }
  variables {
    host_project_id = "host"
    class_projects  = { shop = {}, payments = { impersonate = true } }
  }

  assert {
    condition = { for name, grant in google_project_iam_member.class : name => [grant.project, grant.member] } == {
      "payments/endpoints/impersonated" = ["payments", "serviceAccount:negsync@payments.iam.gserviceaccount.com"]
      "payments/negs/impersonated"      = ["payments", "serviceAccount:negsync@payments.iam.gserviceaccount.com"]
      "shop/endpoints/negsync"          = ["shop", google_project_iam_member.this["negs/negsync"].member]
      "shop/negs/negsync"               = ["shop", google_project_iam_member.this["negs/negsync"].member]
    }
    error_message = "A project's roles go to its own account if it has one, and otherwise to negsync."
  }
  assert {
    condition = (
      [for grant in google_service_account_iam_member.class : grant.member] == [google_project_iam_member.this["negs/negsync"].member] &&
      output.impersonate_service_accounts == { payments = "negsync@payments.iam.gserviceaccount.com" }
    )
    error_message = "negsync cannot impersonate the account."
  }
  assert {
    condition = [for grant in google_project_iam_member.class_network : [grant.project, grant.member]] == [
      ["host", "serviceAccount:negsync@payments.iam.gserviceaccount.com"]
    ]
    error_message = "The impersonated account cannot use the host's network."
  }
}
