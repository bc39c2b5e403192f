"""Running, auditing and validating all members of a suite."""
