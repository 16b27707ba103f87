"""Turns the API server's JSON into the trimmed objects that negsync caches."""
