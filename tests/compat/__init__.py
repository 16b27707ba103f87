"""Checks that what each release stored, and the files that its users wrote, still open."""
