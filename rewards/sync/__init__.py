"""Keeping a folder and an environment on a server in step, for `push` and `pull`."""
