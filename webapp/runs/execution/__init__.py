"""A worker's side of a run: playing its rollouts, grading them and storing them."""
