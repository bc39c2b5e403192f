"""Annotations, their labels and threads, and what they add up to."""
