"""Finding rollouts across runs, and exporting them."""
