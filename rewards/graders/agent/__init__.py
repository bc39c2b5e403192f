"""Graders that look at what an agent did: its calls, its files and the tools' state."""
