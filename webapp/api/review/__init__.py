"""Endpoints for searching, annotating and queues."""
