# Add this to argocd-cm, to show the Synced condition as a Service's health. It replaces the built-in check
# for every Service, so it also waits for a LoadBalancer's address, as that one does.
# With --read-gke-annotations, make it look for cloud.google.com/neg too, where that has exposed_ports.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.Service: |
    local status = obj.status or {}
    if obj.spec.type == "LoadBalancer" and (status.loadBalancer or {}).ingress == nil then
      return {status = "Progressing", message = "Waiting for an address"}
    end
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "negsync.dev/Synced" then
        local health = "Degraded"
        if condition.status == "True" then health = "Healthy" end
        if condition.reason == "Provisioning" then health = "Progressing" end
        if condition.reason == "Paused" then health = "Suspended" end
        return {status = health, message = condition.message}
      end
    end
    local annotation = (obj.metadata.annotations or {})["solutions.cloud.google.com/hybrid-neg"]
    if annotation ~= nil then
      return {status = "Progressing", message = "Waiting for negsync"}
    end
    return {status = "Healthy"}
