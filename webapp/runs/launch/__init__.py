"""Starting runs, and cancelling or retrying them."""
