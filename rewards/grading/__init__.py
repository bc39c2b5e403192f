"""Running a reward's graders on rollouts."""
