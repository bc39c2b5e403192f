"""Graders, and the arithmetic from their measurements to rewards. No Django here."""
