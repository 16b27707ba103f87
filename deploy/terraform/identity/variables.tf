variable "project_id" {
  description = "The project of the NEGs. The pool and the roles are made in it too."
  type        = string
}

variable "host_project_id" {
  description = "Under Shared VPC, the project of the network, also for class_projects. The role shared-vpc is made and granted in it."
  type        = string
  default     = null
}

variable "name" {
  description = "Names the pool, the roles and any service accounts, which need 6 to 30 characters. Give each cluster its own: clusters in one pool share their principals."
  type        = string
  default     = "negsync"

  validation {
    condition     = can(regex("^[a-z][-a-z0-9]{2,30}[a-z0-9]$", var.name))
    error_message = "The name must be 4 to 32 lower-case letters, digits and dashes."
  }
}

variable "issuer_uri" {
  description = "The issuer of the cluster's service account tokens."
  type        = string
}

variable "jwks_json" {
  description = "The cluster's public keys, if Google cannot fetch them from the issuer."
  type        = string
  default     = null
}

variable "namespace" {
  description = "The namespace that negsync runs in."
  type        = string
  default     = "hybrid-neg-system"
}

variable "service_accounts" {
  description = "The chart's serviceAccount.name: one for each shard."
  type        = set(string)
  default     = ["negsync"]
}

variable "roles" {
  description = "Which of the roles in deploy/iam to grant."
  type        = set(string)
  default     = ["endpoints", "negs"]

  validation {
    condition     = contains(var.roles, "endpoints") && length(setsubtract(var.roles, ["endpoints", "negs", "backends"])) == 0
    error_message = "The roles are endpoints, which is always needed, negs and backends."
  }
}

variable "class_projects" {
  description = "The other projects that the chart's classes name, by ID. With impersonate, a service account of that project gets the roles, and negsync may only impersonate it."
  type        = map(object({ impersonate = optional(bool, false) }))
  default     = {}
}
