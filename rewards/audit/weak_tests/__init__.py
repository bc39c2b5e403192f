"""Finding wrong programs that pass a task's tests, and the cases that would stop them."""
