"""`negsync lint`: mistakes in manifests, found offline."""
