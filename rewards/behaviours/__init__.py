"""What training on a reward would make more or less common, and finding such behaviours."""
