"""Importing annotations from a file."""
