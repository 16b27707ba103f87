# Lets negsync's ServiceAccount call the Compute API with no key, through workload identity federation.
# It reads ../../iam, so copy both. First enable the compute, iam, sts and cloudresourcemanager APIs, and for
# impersonation iamcredentials.

terraform {
  required_version = ">= 1.5"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 6.0"
    }
  }
}

locals {
  # The project that each role is made and granted in.
  projects = merge(
    { for role in var.roles : role => var.project_id },
    var.host_project_id == null ? {} : { shared-vpc = var.host_project_id },
  )
  roles    = { for role in keys(local.projects) : role => yamldecode(file("${path.module}/../../iam/${role}.yaml")) }
  subjects = { for name in var.service_accounts : name => "system:serviceaccount:${var.namespace}:${name}" }
  principals = {
    for name, subject in local.subjects :
    name => "principal://iam.googleapis.com/${google_iam_workload_identity_pool.this.name}/subject/${subject}"
  }
  grants = {
    for pair in setproduct(keys(local.projects), var.service_accounts) :
    join("/", pair) => { role = pair[0], member = local.principals[pair[1]] }
  }
}

data "google_project" "this" {
  project_id = var.project_id
}

resource "google_iam_workload_identity_pool" "this" {
  project                   = var.project_id
  workload_identity_pool_id = var.name
}

resource "google_iam_workload_identity_pool_provider" "cluster" {
  project                            = var.project_id
  workload_identity_pool_id          = google_iam_workload_identity_pool.this.workload_identity_pool_id
  workload_identity_pool_provider_id = "cluster"
  attribute_mapping                  = { "google.subject" = "assertion.sub" }
  attribute_condition                = "assertion.sub in ${jsonencode(values(local.subjects))}"

  oidc {
    issuer_uri = var.issuer_uri
    jwks_json  = var.jwks_json
  }
}

resource "google_project_iam_custom_role" "this" {
  for_each    = local.roles
  project     = local.projects[each.key]
  role_id     = replace("${var.name}_${each.key}", "-", "_")
  title       = each.value.title
  description = each.value.description
  permissions = each.value.includedPermissions
}

resource "google_project_iam_member" "this" {
  for_each = local.grants
  project  = local.projects[each.value.role]
  role     = google_project_iam_custom_role.this[each.value.role].name
  member   = each.value.member
}
