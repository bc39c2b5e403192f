"""Importing tasks and recorded attempts from an uploaded table or a generator."""
