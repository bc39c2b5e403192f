"""Telling a chat channel, or any other address, of finished runs, findings and warnings."""
