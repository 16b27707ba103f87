"""Opens a pod's readiness gate once the load balancer can reach the pod."""
