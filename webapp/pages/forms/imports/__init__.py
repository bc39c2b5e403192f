"""Forms that map a file's columns."""
