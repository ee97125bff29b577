"""Penalties, each of which wraps an objective."""
