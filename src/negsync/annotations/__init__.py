"""Parses and formats every annotation and marker that negsync reads or writes."""
