"""Forms for launching and playing."""
