"""Importing other tools' trajectories as a run."""
