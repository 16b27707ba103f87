"""`negsync explain`: why a pod gets no traffic."""
