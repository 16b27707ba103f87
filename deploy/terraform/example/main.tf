# Terraform owns the NEGs and the backend service. negsync borrows the NEGs: it fills them, and can delete none.

terraform {
  required_version = ">= 1.5"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 6.0"
    }
  }
}

variable "project_id" {
  type = string
}

variable "issuer_uri" {
  description = "The issuer of the cluster's service account tokens."
  type        = string
}

variable "network" {
  type    = string
  default = "default"
}

variable "zone_mapping" {
  description = "The Compute Engine zone for each Kubernetes zone."
  type        = map(string)
  default     = { us-east-1a = "us-east4-a", us-east-1b = "us-east4-b" }
}

locals {
  # The Service in this namespace is annotated {"exposed_ports":{"80":{"name":"web"}}}.
  namespace = "shop"
  neg       = "web"

  # The chart is given this name too. By default, it would name the account after the release.
  service_account = "negsync"
}

provider "google" {
  project = var.project_id
}

module "identity" {
  source           = "../identity"
  project_id       = var.project_id
  issuer_uri       = var.issuer_uri
  service_accounts = [local.service_account]
  roles            = ["endpoints"]
}

# No google_compute_network_endpoint or google_compute_network_endpoints: they would fight negsync.
resource "google_compute_network_endpoint_group" "web" {
  for_each              = toset(values(var.zone_mapping))
  name                  = local.neg
  zone                  = each.key
  network               = var.network
  network_endpoint_type = "NON_GCP_PRIVATE_IP_PORT"
}

resource "google_compute_health_check" "web" {
  name = "web"

  http_health_check {
    port_specification = "USE_SERVING_PORT"
    request_path       = "/healthz"
  }
}

resource "google_compute_backend_service" "web" {
  name                            = "web"
  load_balancing_scheme           = "EXTERNAL_MANAGED"
  protocol                        = "HTTP"
  health_checks                   = [google_compute_health_check.web.id]
  connection_draining_timeout_sec = 30

  dynamic "backend" {
    for_each = google_compute_network_endpoint_group.web
    content {
      group                 = backend.value.id
      balancing_mode        = "RATE"
      max_rate_per_endpoint = 100
    }
  }
}

output "helm_values" {
  description = "For helm install --values."
  value = yamlencode({
    projectId        = var.project_id
    network          = var.network
    zoneMapping      = var.zone_mapping
    workloadIdentity = module.identity.workload_identity
    serviceAccount   = { name = local.service_account }
    settings         = { allow-adopt = ["${local.namespace}=${local.neg}"] }
  })
}
