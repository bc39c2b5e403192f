"""Scripts that are sent into a sandbox. They use the standard library of Python 3.7 alone."""
