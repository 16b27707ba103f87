"""Keeps each Service's NEGs equal to its ready endpoints."""
