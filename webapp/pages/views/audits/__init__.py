"""Pages for audits and reward tests."""
