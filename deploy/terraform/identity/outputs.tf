output "workload_identity" {
  description = "The chart's workloadIdentity value."
  value = {
    projectNumber = data.google_project.this.number
    pool          = google_iam_workload_identity_pool.this.workload_identity_pool_id
    provider      = google_iam_workload_identity_pool_provider.cluster.workload_identity_pool_provider_id
  }
}

output "impersonate_service_accounts" {
  description = "By project, the impersonate-service-account of its class."
  value       = { for project, account in google_service_account.class : project => account.email }
}
