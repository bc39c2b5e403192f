"""Endpoints for suites."""
