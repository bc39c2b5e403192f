"""What agents write about their own runs, and logs of their requests to a model."""
