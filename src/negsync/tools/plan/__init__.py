"""`negsync plan`: the writes that the controller would make."""
