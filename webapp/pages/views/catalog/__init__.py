"""Pages for editing an environment."""
