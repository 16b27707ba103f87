"""Settings, declared once and loaded from flags, variables and files."""
