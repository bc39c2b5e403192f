"""Forms for editing an environment."""
