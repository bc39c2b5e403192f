"""A run's figures and lists."""
