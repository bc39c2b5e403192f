"""Turning stored data into what templates show: charts, diffs and safe HTML."""
