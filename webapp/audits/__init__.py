"""Audits, red-team runs and reward tests."""
