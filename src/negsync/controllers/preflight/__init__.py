"""The checks of the settings against Google Cloud, which `--preflight` and `negsync doctor` share."""
