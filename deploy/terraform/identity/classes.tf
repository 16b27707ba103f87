# The same roles in each of class_projects, for negsync itself or for a service account that it impersonates.

locals {
  impersonated = toset([for project, options in var.class_projects : project if options.impersonate])

  # Who calls the Compute API in each project. The keys must be known before anything is made.
  callers = {
    for project, options in var.class_projects :
    project => options.impersonate ? { impersonated = google_service_account.class[project].member } : local.principals
  }
  class_roles = {
    for pair in setproduct(keys(var.class_projects), var.roles) :
    join("/", pair) => { project = pair[0], role = pair[1] }
  }
  class_grants = merge([
    for key, made in local.class_roles : {
      for name, member in local.callers[made.project] :
      "${key}/${name}" => { project = made.project, role = key, member = member }
    }
  ]...)
}

resource "google_project_iam_custom_role" "class" {
  for_each    = local.class_roles
  project     = each.value.project
  role_id     = google_project_iam_custom_role.this[each.value.role].role_id
  title       = local.roles[each.value.role].title
  description = local.roles[each.value.role].description
  permissions = local.roles[each.value.role].includedPermissions

  lifecycle {
    precondition {
      condition     = each.value.project != var.project_id
      error_message = "Leave project_id out of class_projects, because it has the roles already."
    }
  }
}

resource "google_project_iam_member" "class" {
  for_each = local.class_grants
  project  = each.value.project
  role     = google_project_iam_custom_role.class[each.value.role].name
  member   = each.value.member
}

resource "google_service_account" "class" {
  for_each   = local.impersonated
  project    = each.key
  account_id = var.name
}

resource "google_service_account_iam_member" "class" {
  for_each           = { for pair in setproduct(local.impersonated, var.service_accounts) : join("/", pair) => pair }
  service_account_id = google_service_account.class[each.value[0]].name
  role               = "roles/iam.workloadIdentityUser"
  member             = local.principals[each.value[1]]
}

# negsync itself has this role already.
resource "google_project_iam_member" "class_network" {
  for_each = var.host_project_id == null ? toset([]) : local.impersonated
  project  = var.host_project_id
  role     = google_project_iam_custom_role.this["shared-vpc"].name
  member   = google_service_account.class[each.key].member
}
