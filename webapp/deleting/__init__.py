"""Deleting things with all that only they hold, and saying beforehand what that is."""
