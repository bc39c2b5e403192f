"""The ways to isolate a process: bubblewrap, Docker, or none."""
