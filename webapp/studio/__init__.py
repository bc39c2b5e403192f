"""What a reward would teach on stored runs, and how runs compare."""
