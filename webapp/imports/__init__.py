"""Bringing in tasks, attempts, trajectories and annotations from files."""
