"""Rewrites messages and tools so that a template with given capabilities loses nothing of them."""
