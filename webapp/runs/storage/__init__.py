"""Writing rollouts and their measurements, and reading them back."""
