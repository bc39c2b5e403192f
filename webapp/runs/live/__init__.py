"""Episodes in which someone outside the worker chooses the actions."""
