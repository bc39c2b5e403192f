"""One file that holds a whole installation, and that either database can be filled from."""
