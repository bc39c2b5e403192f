"""Pages for people, tokens and model connections."""
