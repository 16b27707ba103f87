"""The work queue, the object store, the clock, probes, metrics and logs."""
