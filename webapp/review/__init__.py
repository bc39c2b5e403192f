"""Finding rollouts, annotating them, review queues, and what the labels say."""
