"""Endpoints for environments, tasks and graders."""
