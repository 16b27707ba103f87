"""The reconcile loops, and the manager that runs them while this process is the leader."""
