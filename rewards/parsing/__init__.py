"""Finding the answer in what a model or a test runner wrote."""
