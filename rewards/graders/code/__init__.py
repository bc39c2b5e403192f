"""Graders that run code in a sandbox."""
