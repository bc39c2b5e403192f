"""The loop in which a policy acts, and what it acts on."""
