"""Launching runs, working through them, and reading their results."""
