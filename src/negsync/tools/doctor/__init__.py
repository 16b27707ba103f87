"""`negsync doctor`: what would stop the controller from working."""
