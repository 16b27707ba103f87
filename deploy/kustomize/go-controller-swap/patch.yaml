# The arguments, the environment and the ServiceAccount stay. With your image in it, this file also works
# for `kubectl patch --patch-file`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hybrid-neg-controller-manager
  namespace: hybrid-neg-system
spec:
  template:
    spec:
      containers:
        - name: manager
          image: negsync
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            limits:
              # At the Go controller's 100m, the imports alone take over 20 s.
              cpu: null
              memory: 512Mi
          livenessProbe:
            timeoutSeconds: 5
          readinessProbe:
            timeoutSeconds: 5
