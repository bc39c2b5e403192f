"""Telling code that knows the visible tests by heart from code that solves the task."""
