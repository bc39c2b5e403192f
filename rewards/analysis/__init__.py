"""Statistics over graded rollouts, such as advantages and what a reward teaches."""
