"""Suites: environments with weights, which are run, audited and trained on together."""
