"""Environments, their tasks, rewards and versions, and uploaded files."""
