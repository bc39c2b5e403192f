"""Pages for launching and reading runs."""
