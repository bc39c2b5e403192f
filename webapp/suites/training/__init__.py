"""Training on a suite: its export, and its monitor."""
