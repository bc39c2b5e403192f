"""Endpoints for runs and rollouts."""
