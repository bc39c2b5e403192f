"""Graders that read the text of a reply."""
