"""Agents that have their own loop and tools, and run in the task's sandbox."""
