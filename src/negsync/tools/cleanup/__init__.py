"""`negsync cleanup`: finishing an uninstall."""
