"""Endpoints for trainers."""
