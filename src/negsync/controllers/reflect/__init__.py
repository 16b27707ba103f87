"""Copies a Service's endpoints into another cluster."""
