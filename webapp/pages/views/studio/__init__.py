"""Pages that show what a reward would teach."""
